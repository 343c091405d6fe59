"""The controller: the one process that runs a queue. It can be killed at any point, and another takes over."""

import contextlib
import itertools
import os
import threading
import time
import traceback

import filelock

from provision.cloud.config import CloudConfig
from provision.errors import TpuvmError
from provision.events import Events
from provision.polling import polls
from provision.scheduler import decisions
from provision.scheduler.contexts import Contexts
from provision.scheduler.decisions import Slot
from provision.scheduler.folder import Lease, QueueFolder
from provision.scheduler.job_list import JobList
from provision.scheduler.local import ENDED_BY_DOWN
from provision.scheduler.model import State
from provision.scheduler.recorder import Recorder
from provision.scheduler.slot import SlotRunner

_TICK_SECONDS = 0.5
_LOCK_SECONDS = 2  # A command that asks whether a controller runs holds the lock for a moment.
_RECORD_SECONDS = 600
_RESTART_SECONDS = 10


def run(folder: QueueFolder, cloud_config: CloudConfig, events: Events, ends_at: float | None = None) -> None:
    """Returns when no job and no slice is left, or at once if the queue has a controller already.

    `ends_at` is when this process will be ended for good. No request is left waiting then.
    """
    if not folder.exists():
        raise TpuvmError(f"there is no queue in {folder.path}")
    lock = folder.controller_lock()
    try:
        lock.acquire(timeout=_LOCK_SECONDS)
    except filelock.Timeout:
        return
    controller = None
    try:
        folder.controller_pid.write_text(str(os.getpid()))
        controller = _Controller(folder, cloud_config, events, ends_at)
        controller.run(lock)
    finally:
        if controller:
            controller.done.set()
        lock.release(force=True)


class _Controller:
    def __init__(self, folder: QueueFolder, cloud_config: CloudConfig, events: Events, ends_at: float | None) -> None:
        self._folder, self._events, self._ends_at = folder, events, ends_at
        self._jobs = JobList(folder)
        self._contexts = Contexts(self._jobs.header, cloud_config)
        self._recorder = Recorder(self._jobs, self._contexts, events)
        self._numbers = itertools.count()
        self.done = threading.Event()

    def run(self, lock: filelock.BaseFileLock) -> None:
        jobs = self._jobs
        self._events.notice(f"Process {os.getpid()} is the controller of the queue {jobs.header.name}.")
        self._load_clients()
        for duty in (self._recorder.run, self._recorder.keep_in_touch):
            threading.Thread(target=duty, args=[self.done], daemon=True).start()
        with jobs.lock:
            self._apply_limits()
            for lease in self._folder.leases():
                is_busy = jobs.running_on(lease.name) is not None
                self._start(Slot(next(self._numbers), lease.submission, is_busy=is_busy), lease)
        while self._is_still_ours():
            with jobs.lock:
                jobs.refresh()
                self._apply_limits()
                self._add_slots()
            if self._is_idle() and self._finish(lock):
                return
            time.sleep(_TICK_SECONDS)
        self._events.warning("The queue's folder is gone. `tpuvm down` deletes its slices, as their idle_timeout will.")

    def _load_clients(self) -> None:
        """Otherwise every slot would load a copy of its own at once. After a failure, the slots wait and try again."""
        with contextlib.suppress(TpuvmError):
            _ = self._contexts.cloud.backends, self._contexts.cloud.compute

    def _is_still_ours(self) -> bool:
        pid_file = self._folder.controller_pid
        return self._folder.exists() and pid_file.exists() and pid_file.read_text() == str(os.getpid())

    def _apply_limits(self) -> None:
        jobs, header, now = self._jobs, self._jobs.header, time.time()
        reason = ENDED_BY_DOWN if self._folder.is_ended() else None
        if reason is None and header.budget is not None:
            reason = decisions.why_over_budget(header, self._folder.spent(header.began, now))
        if reason:
            jobs.cancel(jobs.having(State.QUEUED, State.RUNNING), reason)
        elif decisions.is_closing(header, self._ends_at, now):
            jobs.cancel(jobs.having(State.QUEUED), "the controller's lifetime was over before it could run")

    def _add_slots(self) -> None:
        jobs = self._jobs
        while len(jobs.slots) < (jobs.header.parallel or 1):
            number = next(self._numbers)
            submission = jobs.choose(Slot(number))
            if submission is None:
                return
            self._start(Slot(number, submission), None)

    def _start(self, slot: Slot, lease: Lease | None) -> None:
        self._jobs.update_slot(slot)
        runner = SlotRunner(slot.number, lease, self._jobs, self._contexts, self._events, self._recorder.after_slice)
        threading.Thread(target=self._run_slot, args=[slot.number, runner], daemon=True).start()

    def _run_slot(self, number: int, runner: SlotRunner) -> None:
        while not self.done.is_set():
            try:
                runner.run()
                break
            except Exception:  # The disk may be full. The slot stays taken, since its slice may still exist.
                self._events.warning(traceback.format_exc())
                time.sleep(_RESTART_SECONDS)
        with self._jobs.lock:
            del self._jobs.slots[number]

    def _is_idle(self) -> bool:
        return not self._jobs.slots and not self._jobs.having(State.QUEUED)

    def _finish(self, lock: filelock.BaseFileLock) -> bool:
        """False if more jobs have come. The record is all that will be left, so an outage is waited out for it."""
        for _ in polls(_RECORD_SECONDS, first=1):
            if self._recorder.write_table() or self._folder.is_ended():
                break
            self._jobs.refresh()
            if not self._is_idle():
                return False
        # `submit` adds jobs and looks for a controller under this lock, so no job can fall between the two.
        with self._folder.list_lock():
            self._jobs.refresh()
            if not self._is_idle():
                return False
            self._events.notice("Nothing is left to do.")
            lock.release()
            return True
