"""One command at a time changes a name. The system frees a dead holder's lock, and `down` can cancel a live one."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

import filelock

from provision.errors import TpuvmError
from provision.events import Events
from provision.polling import Wait
from provision.state.bindings import slice_folder

_WAIT_SECONDS = 3600
_CANCEL_SECONDS = 5


class Cancelled(TpuvmError):
    """`down` has taken the name away from this command."""


def _lock(name: str) -> filelock.BaseFileLock:
    return filelock.FileLock(slice_folder(name) / "busy.lock")


def _acquire(lock: filelock.BaseFileLock, seconds: float) -> bool:
    try:
        lock.acquire(timeout=seconds)
    except filelock.Timeout:
        return False
    return True


def _sign(name: str, verb: str) -> None:
    (slice_folder(name) / "busy.cancelled").unlink(missing_ok=True)
    (slice_folder(name) / "busy.txt").write_text(f"`tpuvm {verb}` (process {os.getpid()})")


def _signature(name: str) -> str:
    note = slice_folder(name) / "busy.txt"
    return note.read_text() if note.exists() else "another tpuvm"


def holder(name: str) -> str | None:
    """The command that is working on the name, if one is."""
    lock = _lock(name)
    if not _acquire(lock, 0):
        return _signature(name)
    lock.release()
    return None


@contextmanager
def holding(name: str, verb: str, events: Events, wait: bool = True) -> Iterator[None]:
    lock = _lock(name)
    # A moment's wait lets `holder` finish its look.
    if not _acquire(lock, 0.2):
        other = _signature(name)
        if wait:
            events.notice(f"Waiting for {other}, which is working on {name!r}.")
        with Wait(f"{other}, which is working on {name!r}"):
            acquired = _acquire(lock, _WAIT_SECONDS if wait else 0)
        if not acquired:
            raise TpuvmError(f"{other} is working on {name!r}", hint="let it finish, or end that process")
    try:
        _sign(name, verb)
        yield
    finally:
        lock.release()


@contextmanager
def taking_over(name: str, verb: str, events: Events, *, cancel: bool) -> Iterator[bool]:
    """Cancel the holder, and go on without the lock if it is too stuck to notice. Yields whether the lock is ours.

    No signal is sent, since the holder may be somebody's notebook. It calls `raise_if_cancelled` before each change
    to the cloud instead.
    """
    lock = _lock(name)
    held = _acquire(lock, 0.2)
    if not held and cancel:
        events.notice(f"Cancelling {_signature(name)}, which is working on {name!r}.")
        deadline = time.monotonic() + _CANCEL_SECONDS
        while not held and time.monotonic() < deadline:
            # A holder that has only just got the lock clears this mark, so it is set again each time.
            (slice_folder(name) / "busy.cancelled").touch()
            held = _acquire(lock, 0.2)
    try:
        if held:
            _sign(name, verb)
        else:
            events.notice(f"Going on without waiting for {_signature(name)}.")
        yield held
    finally:
        if held:
            lock.release()


def raise_if_cancelled(name: str) -> None:
    if (slice_folder(name) / "busy.cancelled").exists():
        raise Cancelled(f"cancelled by `tpuvm down {name}`")
