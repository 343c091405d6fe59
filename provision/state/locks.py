"""One command at a time changes a name. The system frees a dead holder's lock."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import filelock

from provision.errors import TpuvmError
from provision.events import Events
from provision.state.bindings import slice_folder

_PATIENCE_SECONDS = 3600


@contextmanager
def holding(name: str, verb: str, events: Events, wait: bool = True) -> Iterator[None]:
    folder = slice_folder(name)
    lock, note = filelock.FileLock(folder / "busy.lock"), folder / "busy.txt"
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        holder = note.read_text() if note.exists() else "another tpuvm"
        try:
            if wait:
                events.notice(f"Waiting for {holder}, which is working on {name!r}.")
            lock.acquire(timeout=_PATIENCE_SECONDS if wait else 0)
        except filelock.Timeout:
            raise TpuvmError(f"{holder} is working on {name!r}", hint="let it finish, or end that process") from None
    try:
        note.write_text(f"`tpuvm {verb}` (process {os.getpid()})")
        yield
    finally:
        lock.release()
