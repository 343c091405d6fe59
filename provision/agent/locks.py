"""Locks on files, which also tell whether their holder is alive."""

from __future__ import annotations

import fcntl
from typing import IO

from .files import ours


def hold(path: str) -> IO[str]:
    """Lock the file until it is closed, which the system does for a process that dies."""
    lock = open(path, "a")  # noqa: SIM115 (the caller's to close)
    fcntl.flock(lock, fcntl.LOCK_EX)
    return lock


def is_held(path: str, how: int = fcntl.LOCK_SH) -> bool:
    try:
        with open(path) as lock:
            fcntl.flock(lock, how | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def exclusive(name: str) -> IO[str]:
    return hold(ours(f"{name}.lock"))
