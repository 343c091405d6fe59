"""The secrets to mask in a detached job's log and record. They may be renewed or revoked while the job runs.

The sidecar keeps in memory the values that the job started with. The job's folder has only their hashes, and once the
job is over, those values that its log or command holds anyway. So a revoked secret is left in no new place.
"""

from __future__ import annotations

import contextlib
import hashlib
import os

from ..files import read_json, write_json
from ..masking import Masker
from ..sync.user_files import stored_secrets
from ..wire import ErrorCode, Failure
from . import job_files, joblog

_FILE = "masked.json"
_at_start: list[str] = []


def _hash(job: str, value: str) -> str:
    return hashlib.sha256(os.fsencode(job + value)).hexdigest()


def remember(job: str) -> None:
    """The sidecar calls this when the job starts."""
    _at_start[:] = stored_secrets().values()
    with contextlib.suppress(OSError):
        write_json(job_files.path(job, _FILE), {"hashes": [_hash(job, value) for value in _at_start]})


def keep_those_shown(job: str, command: list[str]) -> None:
    """The sidecar calls this once the log is whole, so that a later process can still mask it."""
    with contextlib.suppress(OSError):
        shown = joblog.whole(job_files.path(job)) + os.fsencode("\n".join(["", *command])) if _at_start else b""
        values = [value for value in _at_start if Masker([value]).whole(shown) != shown]
        write_json(job_files.path(job, _FILE), {"values": values})


def masker(job: str) -> Masker:
    """This fails in a process that cannot know every secret of the job."""
    stored = read_json(job_files.path(job, _FILE), {})
    values = [*_at_start, *stored.get("values", []), *stored_secrets().values()]
    if not {_hash(job, value) for value in values}.issuperset(stored.get("hashes", [])):
        raise Failure("one of the job's secrets has changed, and its old value cannot be masked", ErrorCode.NOT_FOUND)
    return Masker([*values, *read_json(job_files.path(job, "plan.json"), {}).get("hidden", [])])
