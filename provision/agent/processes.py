"""Keep hold of a job's whole process tree, and end it."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import time

_PR_SET_CHILD_SUBREAPER = 36
_GRACE_SECONDS = 5


def all_ids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def adopt_orphans() -> None:
    """From now on a process that detaches itself becomes our child and not init's, so we can still find it."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for pid in all_ids():
        with contextlib.suppress(OSError, ValueError), open(f"/proc/{pid}/stat", "rb") as file:
            state, parent = file.read().rpartition(b")")[2].split()[:2]
            # A process whose main thread has exited reads as a zombie while its other threads still hold the chips.
            if state != b"Z" or len(os.listdir(f"/proc/{pid}/task")) > 1:
                children.setdefault(int(parent), []).append(pid)
    found = list(children.get(os.getpid(), []))
    for pid in found:
        found.extend(children.get(pid, []))
    return found


def end_descendants() -> None:
    """Ask once, so that libtpu can let go of the chips, then insist."""
    _signal_all(signal.SIGTERM)
    started = time.monotonic()
    while descendants() and time.monotonic() < started + 2 * _GRACE_SECONDS:
        if time.monotonic() > started + _GRACE_SECONDS:
            _signal_all(signal.SIGKILL)
        time.sleep(0.02)


def _signal_all(number: int) -> None:
    for pid in descendants():
        with contextlib.suppress(OSError):
            os.kill(pid, number)
