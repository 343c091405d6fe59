"""Whether anyone is using this worker."""

from __future__ import annotations

import contextlib
import fcntl
import glob
import os

from . import chips
from .files import read_bytes, system
from .locks import is_held
from .processes import all_ids
from .wire import Channel


def _markers() -> list[str]:
    found = glob.glob(os.path.join(glob.escape(system("home")), "*/.tpuvm/busy"))
    return [path for path in found if os.path.isfile(path)]


def working(channel: Channel | None, roots_count: bool = False) -> bool:
    """A job, a sync or an `up` is under way, or a process holds a chip, as on a TensorFlow pod root's always does."""
    holders = [holder for holder in chips.holders() if roots_count or not holder["system"]]
    return bool(holders) or any(is_held(path, fcntl.LOCK_EX) for path in _markers())


def last_worked() -> float:
    return max(map(os.path.getmtime, _markers()), default=0)


def has_shell() -> bool:
    """Something that came in by SSH is still connected or has a terminal, and is not a request of tpuvm's."""
    root = os.fsencode(os.environ.get("TPUVM_SYSTEM_ROOT", ""))
    for pid in all_ids():
        variables = dict(entry.partition(b"=")[::2] for entry in read_bytes(f"/proc/{pid}/environ").split(b"\0"))
        ours = b"TPUVM_BARE" in variables or variables.get(b"TPUVM_SYSTEM_ROOT", b"") != root
        if b"SSH_CONNECTION" in variables and not ours:
            with contextlib.suppress(ValueError):
                parent, _, session, terminal = map(
                    int, read_bytes(f"/proc/{pid}/stat").rpartition(b")")[2].split()[1:5]
                )
                if terminal or (session == pid and parent != 1):
                    return True
    return False
