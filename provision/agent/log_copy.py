"""Copy this worker's log and record of a detached job to `outputs`, and keep track of whether that worked."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Sequence

from . import joblog, outputs, records
from .files import read_bytes, read_json, write_json
from .locks import is_held
from .wire import Failure


def _place(job: str) -> dict[str, str] | None:
    place: dict[str, str] | None = read_json(records.path(job, "plan.json"), {}).get("outputs")
    return place


def copy(job: str, finished: bool = True) -> str | None:
    """Why it failed, if it did. Of a job that is not `finished`, only the log so far is copied."""
    place, record = _place(job), records.read(job)
    if not place or not record:
        return None
    stem = f"{place['logs']}/{job}/worker-{record['worker']}"
    try:
        outputs.put(place, f"{stem}.log", b"".join(read_bytes(path) for _, path in joblog.pieces(records.path(job))))
        if finished:
            outputs.put(place, f"{stem}.json", json.dumps(record, indent=2).encode())
    except (Failure, OSError) as error:
        with contextlib.suppress(OSError):
            write_json(records.path(job, "unsaved.json"), str(error))
        return str(error)
    if finished:
        with contextlib.suppress(OSError):
            open(records.path(job, "saved"), "w").close()
    return None


def copy_with_retries(job: str, pauses: Sequence[float]) -> None:
    for pause in pauses:
        if copy(job) is None:
            return
        time.sleep(pause)
    copy(job)


def problem(job: str) -> str | None:
    """Why the log of a job that is over is not in `outputs`, if it should be there and is not."""
    if is_held(records.path(job, "ending")) or not _place(job):
        return None
    being_copied = is_held(records.path(job, "settling"))
    if os.path.exists(records.path(job, "saved")):
        return None
    error: str | None = read_json(records.path(job, "unsaved.json"))
    return error or (None if being_copied else "the process that was to copy it was ended")


def retry(job: str) -> str | None:
    """Copy it if that is still to do. Why it failed, if it did."""
    return copy(job) if problem(job) else None
