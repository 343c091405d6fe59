"""A queue whose folder and controller are on this machine."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from provision.cloud.config import CloudConfig
from provision.errors import BadInput, TpuvmError
from provision.events import Events
from provision.polling import Wait, polls
from provision.scheduler import log_files
from provision.scheduler.folder import Header, QueueFolder, jobs_of, read
from provision.scheduler.model import LogChunk, QueueStatus, State

ENDED_BY_DOWN = "the queue was ended by `down`"
_START_SECONDS = 60
_END_SECONDS = 120
_EXIT_SECONDS = 5
_MOST_RESTARTS = 20
_PATH_VARIABLES = ("TPUVM_HOME", "GOOGLE_APPLICATION_CREDENTIALS", "CLOUDSDK_CONFIG")


def _controller_environment(cloud_config: CloudConfig) -> dict[str, str]:
    """The controller runs in /, where a relative path would lead to other files than it does for this command."""
    variables = cloud_config.child_env()
    for name in _PATH_VARIABLES:
        if variables.get(name):
            variables[name] = str(Path(variables[name]).expanduser().absolute())
    return variables


def start_in_background(folder: QueueFolder, cloud_config: CloudConfig) -> None:
    """Returns once the controller holds its lock."""
    command = [sys.executable, "-P", "-m", "provision.scheduler", str(folder.path)]
    with open(folder.controller_log, "a") as log:
        process = subprocess.Popen(
            [*command, "--local"] if cloud_config.local else command,
            env=_controller_environment(cloud_config),
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    for _ in polls(_START_SECONDS, first=0.05, longest=0.2):
        if folder.has_controller() or process.poll() == 0:
            return
        if process.returncode is not None:
            break
    raise TpuvmError(
        f"the queue's controller did not start; {folder.controller_log} tells why",
        left="the jobs are kept, but nothing is running them",
        hint=f"`tpuvm queue {folder.path.name}` tries again, and `tpuvm down {folder.path.name}` ends the queue",
    )


def merged(current: Header, asked: Header, *, is_over: bool) -> Header:
    """The header once a submission is added. A queue that was over starts its limits afresh."""
    if is_over:
        return replace(asked, id=current.id)
    if (current.owner, current.project, current.local) != (asked.owner, asked.project, asked.local):
        where = "the local cloud" if current.local else f"the project {current.project}"
        raise BadInput(
            f"the queue {current.name!r} is running in {where} for {current.owner}, so these jobs cannot join it",
            hint="submit them under another name",
        )
    budget, is_priced = asked.budget or current.budget, asked.is_priced and current.is_priced
    if budget and not is_priced:
        raise BadInput(
            f"the queue {current.name!r} would have both a budget and slices whose price tpuvm does not know",
            hint="submit these jobs under another name",
        )
    return replace(current, parallel=asked.parallel or current.parallel, budget=budget, is_priced=is_priced)


def _require_budget_left(header: Header, spent: float) -> None:
    """Otherwise the new jobs would be cancelled as soon as they came, and the running ones with them."""
    if header.budget is not None and spent >= header.budget:
        raise BadInput(
            f"the queue {header.name!r} has spent about ${spent:,.2f}, so a budget of ${header.budget:,g} leaves "
            "nothing for these jobs",
            hint="a budget is for the whole queue: give a higher --budget, or submit under another name",
        )


class LocalQueue:
    """`start` starts the controller. It is called only when none is running."""

    def __init__(self, folder: QueueFolder, start: Callable[[], None], events: Events) -> None:
        self.folder = folder
        self._start = start
        self._events = events
        self._restarts = 0

    def add(self, submission: Path) -> None:
        folder = self.folder
        folder.path.mkdir(parents=True, exist_ok=True, mode=0o700)
        # A controller decides to finish under this lock, so it either sees these jobs or is gone by then.
        with folder.list_lock():
            if folder.is_ended():
                self._clear()
            was_running = folder.exists() and not folder.status().is_over
            self._append(submission, was_running=was_running)
            if not folder.has_controller():
                if was_running:
                    self._warn_of_restart()
                self._start()

    def _append(self, submission: Path, *, was_running: bool) -> None:
        folder, jobs = self.folder, jobs_of(submission)
        earlier = [jobs_of(path) for path in folder.submissions()]
        if jobs in earlier:
            return
        if {job.id for job in jobs} & {job.id for others in earlier for job in others}:
            raise TpuvmError("another `submit` took the same ids in the same second", hint="submit again")
        header = Header.from_stored(read(submission / "jobs.json")["queue"])
        if folder.exists():
            header = merged(folder.header(), header, is_over=not was_running)
        if was_running:
            _require_budget_left(header, folder.spent(header.began, time.time()))
        folder.save_header(header)
        (folder.path / "submissions").mkdir(exist_ok=True, mode=0o700)
        draft = folder.path / "submissions" / "draft"
        shutil.rmtree(draft, ignore_errors=True)
        shutil.move(submission, draft)  # From another file system this is a copy, which must not be seen half done.
        draft.rename(draft.with_name(f"{len(earlier):06}"))

    def _clear(self) -> None:
        """After `down`, the name starts with an empty list."""
        if self.folder.has_controller():
            raise BadInput(f"the queue {self.folder.path.name!r} is being ended", hint="submit once `down` is done")
        (self.folder.path / "queue.json").unlink(missing_ok=True)
        for path in self.folder.path.iterdir():
            if path.is_dir():
                shutil.rmtree(path)
        (self.folder.path / "ended").unlink()

    def _warn_of_restart(self) -> None:
        self._restarts += 1
        if self._restarts > _MOST_RESTARTS:
            raise TpuvmError(
                f"the queue's controller keeps dying; {self.folder.controller_log} tells why",
                left="its slices are billed until their idle_timeout",
                hint=f"`tpuvm down {self.folder.path.name}` ends the queue",
            )
        self._events.warning(
            f"The queue's controller was not running, so it is started again. Its log: {self.folder.controller_log}"
        )

    def status(self) -> QueueStatus:
        """This also starts the controller again, if it has died."""
        with self.folder.list_lock():
            status = self.folder.status()
            if not status.is_over and not self.folder.has_controller():
                self._warn_of_restart()
                self._start()
        if status.is_over:
            self._is_gone_within(_EXIT_SECONDS)  # It has the record to write, and the secrets to delete.
        return status

    def cancel(self, ids: list[str]) -> None:
        with self.folder.list_lock():
            for job_id in ids:
                self.folder.cancel(job_id, "it was cancelled")

    def read_log(self, attempt_id: str, offsets: dict[int, int]) -> list[LogChunk]:
        return log_files.read(self.folder.logs(attempt_id), offsets)

    def end(self) -> None:
        folder = self.folder
        with folder.list_lock():
            folder.mark_ended()
            # The controller gives running jobs their time to save, and records them. `down` goes on without it too.
            with contextlib.suppress(TpuvmError):
                if not folder.has_controller() and not folder.status().is_over:
                    self._start()
        with Wait("the queue's controller to end its jobs"):
            if not self._is_gone_within(_END_SECONDS):
                os.kill(int(folder.controller_pid.read_text()), signal.SIGKILL)
                self._is_gone_within(_START_SECONDS)
        with contextlib.suppress(TpuvmError):
            self._close_list()

    def _is_gone_within(self, seconds: float) -> bool:
        for _ in polls(seconds, longest=0.5):
            with self.folder.list_lock():
                if not self.folder.has_controller():
                    return True
        return False

    def _close_list(self) -> None:
        """Do what a controller that was stuck or could not start has left undone."""
        folder = self.folder
        for path in folder.path.glob("submissions/*/secrets.json"):  # A killed `submit` may have left a draft.
            path.unlink(missing_ok=True)
        for lease in folder.leases():
            folder.drop_lease(lease.name)
        progress = folder.progress()
        for job in folder.status().jobs:
            if job.state is State.RUNNING:
                folder.save_progress(job.id, replace(progress[job.id], state=State.CANCELLED, reason=ENDED_BY_DOWN))
            elif job.state is State.QUEUED:
                folder.cancel(job.id, ENDED_BY_DOWN)
