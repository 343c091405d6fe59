"""`run --then`: stop or delete the slice once a job is over and nothing else uses it.

The job's first worker decides. Its record of that, `then.json`, has one of these states:

    armed      the job is still running
    waiting    the job is over; `reasons` says what holds the action off, and `deadline` until when at most
    acting     Google has been asked, so it is too late to withdraw
    withdrawn  by `cancel`
    skipped    the job was cancelled or will be retried, or the slice was ending anyway
    done       it was acting, and the slice has since been started again
    dropped    the process that was to do it has died, or the worker was restarted
"""

from __future__ import annotations

import contextlib
import getpass
import glob
import json
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from . import activity, log_copy, logins, own_slice, peers, records
from .files import read_json, system, write_json
from .locks import hold, is_held
from .wire import Channel, Failure

PENDING = ("armed", "waiting", "acting")
_FIRST_LOOK_SECONDS = 1  # short, since `run` waits to tell the user what it finds
_LOOK_SECONDS = 5  # also lets whoever follows the log read its end
_PAUSE_SECONDS = 20  # how long a process that was working may rest between two steps
_ENDING_SECONDS = 600
_REASONS_KEPT = 8
_BOUNDED = (activity.IDLE_SHELL, "silent", "unsaved")  # the kinds of reason that hold for at most --then-wait


class Countdown:
    """Decides, from one look after another, when the wait is over."""

    def __init__(self, longest_wait: float, now: float) -> None:
        self._longest_wait = longest_wait
        self._work_ended = now
        self._quiet_until = now
        self.deadline: float | None = None  # none while work goes on

    def is_over(self, reasons: list[dict[str, Any]], now: float) -> bool:
        kinds = {reason["kind"] for reason in reasons}
        if kinds.difference(_BOUNDED):
            self._work_ended = now
            if "process" in kinds:
                self._quiet_until = now + _PAUSE_SECONDS
            self.deadline = None
            return False
        self.deadline = self._work_ended + self._longest_wait if kinds else None
        return now >= max(self._quiet_until, self.deadline or 0)


def arm(job: str, action: str) -> None:
    write_json(records.path(job, "then.json"), {"action": action, "state": "armed", "reasons": [], "deadline": None})


def read(job: str) -> dict[str, Any] | None:
    alive = is_held(records.path(job, "then"))
    record: dict[str, Any] | None = read_json(records.path(job, "then.json"))
    if record is None:
        return None
    if os.path.exists(records.path(job, "withdrawn")):
        return {**record, "state": "withdrawn", "reasons": [], "deadline": None}
    if record["state"] in PENDING and not alive:
        state = "done" if record["state"] == "acting" else "dropped"
        return {**record, "state": state, "reasons": [], "deadline": None}
    return record


def withdraw(channel: Channel, job: str) -> dict[str, Any] | None:
    """Its record afterwards, which tells whether that was in time."""
    if read(job) is None:
        return None
    with hold(records.path(job, "then.json.lock")):
        record = read(job)
        if record and record["state"] in ("armed", "waiting"):
            open(records.path(job, "withdrawn"), "w").close()  # an empty file can be made on a full disk
            _unpublish(job)
    return read(job)


def first_look(channel: Channel, job: str, patience: float) -> dict[str, Any] | None:
    """The record, once it says what is to happen now that the job is over."""
    deadline = time.monotonic() + patience
    while (record := read(job)) and record["state"] == "armed" and time.monotonic() < deadline:
        time.sleep(0.05)
    return record


def obstacles(channel: Channel | None, job: str, seconds: float, roots_count: bool) -> list[dict[str, Any]]:
    """What on this worker holds the action off, after watching for that long. A log that is not copied is retried."""
    problem = log_copy.retry(job)
    monitor = activity.Monitor(roots_count)
    time.sleep(seconds)
    return monitor.uses() + ([{"kind": "unsaved", "message": problem}] if problem else [])


def carry_out(job: str, plan: dict[str, Any], shutting_down: Callable[[], bool]) -> None:
    """Returns once the slice is ending, or is not to be ended."""
    countdown = Countdown(plan["then_wait"], time.time())
    reasons = _look(job, plan, _FIRST_LOOK_SECONDS)
    countdown.is_over(reasons, time.time())
    while set_state(job, "waiting", reasons, countdown.deadline):
        reasons = _look(job, plan, _LOOK_SECONDS)
        if shutting_down():  # which closes the shells that it was waiting for
            return
        if not countdown.is_over(reasons, time.time()):
            continue
        try:
            return _act(job, plan, shutting_down)
        except Failure as error:
            reasons = [{"kind": "refused", "worker": plan["worker"], "message": str(error)}]
            set_state(job, "waiting", reasons)
            time.sleep(_LOOK_SECONDS)


def _act(job: str, plan: dict[str, Any], shutting_down: Callable[[], bool]) -> None:
    this_slice = own_slice.from_plan(plan)
    if this_slice.is_ending():
        set_state(job, "skipped")  # Whoever stopped it means to keep its disks.
    elif set_state(job, "acting"):
        if plan["then"] == "stop":
            this_slice.stop()
        else:
            this_slice.delete()
        # Staying alive keeps it shown as under way, for as long as the worker answers.
        deadline = time.monotonic() + _ENDING_SECONDS
        while not shutting_down() and time.monotonic() < deadline:
            time.sleep(0.5)


def _look(job: str, plan: dict[str, Any], seconds: float) -> list[dict[str, Any]]:
    arguments = {"job": job, "seconds": seconds, "roots_count": plan["roots_count"]}

    def ask(worker: int) -> Any:
        try:
            if worker == plan["worker"]:
                return obstacles(None, **arguments)
            return peers.call(worker, "then.obstacles", **arguments)
        except (Failure, OSError) as error:
            time.sleep(seconds)
            return [{"kind": "silent", "message": str(error)}]

    workers = range(plan["worker_count"])
    with ThreadPoolExecutor(64) as pool:
        answers = list(pool.map(ask, workers))
    reasons: dict[tuple[int, str], dict[str, Any]] = {}
    for worker, answer in zip(workers, answers):
        for reason in answer:
            reasons.setdefault((worker, reason["kind"]), {**reason, "worker": worker})
    return sorted(reasons.values(), key=lambda reason: reason["kind"] in _BOUNDED)


def set_state(job: str, state: str, reasons: Sequence[dict[str, Any]] = (), deadline: float | None = None) -> bool:
    """False if it has been withdrawn."""
    with hold(records.path(job, "then.json.lock")):
        record = read(job)
        if record is None or record["state"] == "withdrawn":
            return False
        record.update(state=state, reasons=list(reasons[:_REASONS_KEPT]), deadline=deadline)
        with contextlib.suppress(OSError):  # a full disk must not keep the bill going
            write_json(records.path(job, "then.json"), record)
            if state in PENDING:
                _publish(job, record)
            else:
                _unpublish(job)
    return True


def _notice_path(job: str) -> str:
    return system(f"tmp/tpuvm-then-{os.getuid()}-{job}.json")


def _publish(job: str, record: dict[str, Any]) -> None:
    """Colleagues cannot see into this home, but it is their slice too that is about to go."""
    me = logins.stat(os.getpid())
    assert me
    notice = {**record, "job": job, "user": getpass.getuser(), "pid": os.getpid(), "started": me.started}
    descriptor, draft = tempfile.mkstemp(dir=system("tmp"))
    try:
        with open(descriptor, "w") as file:
            json.dump(notice, file)
        os.chmod(draft, 0o644)
        os.replace(draft, _notice_path(job))
    except OSError:
        os.remove(draft)
        raise


def _unpublish(job: str) -> None:
    with contextlib.suppress(OSError):
        os.remove(_notice_path(job))


def pending(channel: Channel) -> list[dict[str, Any]]:
    """What is to end the slice from this worker, whoever asked for it. Each has its `job`, and a colleague's `user`."""
    found = {}
    for path in glob.glob(os.path.join(glob.escape(system("tmp")), "tpuvm-then-*.json")):
        with contextlib.suppress(OSError, KeyError, TypeError):
            notice = read_json(path) if os.path.isfile(path) else None
            process = logins.stat(notice["pid"])  # type: ignore[index]
            if notice and process and not process.is_zombie and process.started == notice["started"]:
                found[notice["job"]] = {
                    key: notice[key] for key in ("job", "user", "action", "state", "reasons", "deadline")
                }
    for job in records.all_ids():
        if record := read(job):
            found[job] = {**record, "job": job, "user": None}
    return [record for record in found.values() if record["state"] in PENDING]
