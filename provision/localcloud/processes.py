"""Find, signal and end the processes of local workers."""

import contextlib
import os
import re
import signal
from collections.abc import Collection, Iterable
from pathlib import Path


def find_processes(root: Path, groups: Collection[int] = ()) -> list[int]:
    """Find the processes in the recorded groups.

    One that left its group is found by the worker's root in its variables.
    """
    marker = re.compile(rb"(^|\0)TPUVM_SYSTEM_ROOT=" + re.escape(bytes(root)) + rb"[/\0]")
    found = []
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(OSError):
            if os.getpgid(pid) in groups or marker.search(Path(f"/proc/{pid}/environ").read_bytes()):
                found.append(pid)
    return found


def send_signal(pids: Iterable[int], number: signal.Signals) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, number)


def is_running(pid: int) -> bool:
    """A zombie has ended, though in a container nothing may ever reap it."""
    try:
        state = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0]
    except OSError:
        return False
    return state != b"Z"


def end_processes(root: Path, groups: Iterable[int] = ()) -> None:
    for group in groups:
        with contextlib.suppress(OSError):
            os.killpg(group, signal.SIGKILL)
    for _ in range(20):  # A process can fork between the look and the kill.
        found = find_processes(root)
        if not found:
            return
        send_signal(found, signal.SIGKILL)
