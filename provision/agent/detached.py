"""Jobs that need no laptop: start one, and later read, wait for or end it."""

from __future__ import annotations

import os
import shutil
import threading
import time
from typing import Any

from . import chips, escort, joblog, launching, log_copy, processes, records, supervisor, then
from .files import read_json, write_json, write_private
from .locks import hold, is_held
from .wire import DATA, ENTRY, READY, Channel, Failure


def start(channel: Channel, record: dict[str, Any], variables: dict[str, str], plan: dict[str, Any]) -> None:
    """Get ready, and start only on the word `go`, which the laptop gives once every worker is."""
    launching.require_set_up()
    job = record["id"]
    if records.read(job):
        raise Failure(f"the job {job} was started already")
    for old in records.all_ids()[: 1 - records.KEPT]:
        if not is_held(records.path(old, "settling")) and not is_held(records.path(old, "then")):
            shutil.rmtree(records.path(old), ignore_errors=True)
    shutil.rmtree(records.path(job), ignore_errors=True)
    write_private(records.path(job, "reserve"), bytes(1 << 16))
    os.mkfifo(records.path(job, "control"))
    control = os.open(records.path(job, "control"), os.O_RDWR)
    locks = [hold(records.path(job, stage)) for stage in records.STAGES]
    running, ending, settling = (lock.fileno() for lock in locks)
    plan = {**plan, "worker": record["worker"]}
    write_json(records.path(job, "plan.json"), plan)
    escorts_locks = [settling]
    if plan["then"] and record["worker"] == record["workers"][0]:
        locks.append(hold(records.path(job, "then")))
        escorts_locks.append(locks[-1].fileno())
        then.arm(job, plan["then"])
    channel.send_json(READY, chips.holders())
    if channel.incoming.readline() != b"go\n":
        return shutil.rmtree(records.path(job))
    write_json(records.path(job, "job.json"), {**record, "started": time.time()})
    processes.detach(lambda: supervisor.supervise(record, variables, control, running), [control, running, ending])
    processes.detach(lambda: escort.escort(record, plan, settling), escorts_locks)


def listing(channel: Channel) -> list[dict[str, Any]]:
    return [record for record in map(_full_record, records.all_ids()) if record]


def _full_record(job: str) -> dict[str, Any] | None:
    record = records.read(job)
    if record is None:
        return None
    return {**record, "then": then.read(job), "unsaved": log_copy.problem(job), "silent_for": _silent_for(job)}


def _silent_for(job: str) -> float | None:
    """Seconds since a running job last printed, if that is longer than its --hang-timeout."""
    timeout = read_json(records.path(job, "plan.json"), {}).get("hang_timeout")
    if not timeout or not is_held(records.path(job, "running")):
        return None
    for _, path in joblog.pieces(records.path(job))[-1:]:
        seconds = time.time() - os.path.getmtime(path)
        return seconds if seconds > timeout else None
    return None


def log(channel: Channel, job: str, offset: int, follow: bool) -> dict[str, Any] | None:
    """Send the log from that offset, and then give the record. An entry tells of a part that is gone."""
    last_sent = time.monotonic()
    while records.read(job):
        live = follow and is_held(records.path(job, "ending"))
        start, chunk = joblog.read(records.path(job), offset)
        if start != offset:
            channel.send_json(ENTRY, start)
        offset = start + len(chunk)
        if chunk or time.monotonic() > last_sent + 2:  # an empty one lets the laptop's reader look up
            channel.send(DATA, chunk)
            last_sent = time.monotonic()
        elif not live or channel.hung_up(0.2):
            break
    return _full_record(job)


def wait(channel: Channel, job: str, stage: str, worker: int) -> dict[str, Any] | None:
    """Once that stage is over, the blame if there is any."""

    def leave_with_the_caller() -> None:
        os.read(channel.incoming.fileno(), 1)
        os._exit(0)

    threading.Thread(target=leave_with_the_caller, daemon=True).start()
    records.await_end(job, stage)
    record = records.read(job)
    if record and record["ended"] is None:  # its supervisor is dying, and has yet to let go of the rest
        record = None
    return record["blame"] if record else records.blame("lost", worker)


def ask_to_end(channel: Channel, job: str, why: dict[str, Any]) -> None:
    records.ask_to_end(job, why)


def end(channel: Channel, job: str, why: dict[str, Any]) -> None:
    records.ask_to_end(job, why)
    records.await_end(job, "ending")


def quiet_for(channel: Channel, job: str) -> float | None:
    return escort.quiet_for(job)
