"""Who holds the chips, found without opening them."""

from __future__ import annotations

import contextlib
import glob
import os
import pwd
from typing import Any

from .files import read_bytes, system
from .processes import all_ids
from .wire import Channel


def device_files() -> list[str]:
    root = glob.escape(system("dev"))
    return sorted(os.path.realpath(p) for name in ("accel[0-9]*", "vfio/[0-9]*") for p in glob.glob(f"{root}/{name}"))


def holders(thorough: bool = True) -> list[dict[str, Any]]:
    """libtpu's lock is quick to look up. To be `thorough` is to go through every process's open files too."""
    pids = {*lockers(system("tmp/libtpu_lockfile")), *(_with_device_open() if thorough else [])}
    return [process for process in map(describe, sorted(pids)) if process]


def describe(pid: int) -> dict[str, Any] | None:
    try:
        uid = os.stat(f"/proc/{pid}").st_uid
    except OSError:
        return None
    # The runtime's own server is root's, and came by no login.
    is_system = uid == 0 and b"SSH_CONNECTION=" not in read_bytes(f"/proc/{pid}/environ")
    return {"pid": pid, "user": _user(uid), "command": _command(pid), "system": is_system}


def tell(channel: Channel) -> list[dict[str, Any]]:
    return holders()


def _command(pid: int) -> str:
    """The program and its script. Other arguments may be secret."""
    words = read_bytes(f"/proc/{pid}/cmdline").decode(errors="replace").split("\0")
    script = next((word for word in words[1:4] if word.endswith((".py", ".sh"))), "")
    return f"{read_bytes(f'/proc/{pid}/comm').decode(errors='replace').strip()} {os.path.basename(script)[:40]}".strip()


def _user(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def _with_device_open() -> list[int]:
    devices = set(device_files())
    return [pid for pid in all_ids() if devices & _open_files(pid)] if devices else []


def _open_files(pid: int) -> set[str]:
    targets = set()
    with contextlib.suppress(OSError):
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                targets.add(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
    return targets


def lockers(path: str) -> list[int]:
    """Another user's open files are hidden from us, but the kernel's table of locks is not."""
    try:
        lock = os.stat(path)
    except OSError:
        return []
    wanted = f"{os.major(lock.st_dev):02x}:{os.minor(lock.st_dev):02x}:{lock.st_ino}"
    with open("/proc/locks") as table:
        return [int(fields[4]) for fields in map(str.split, table) if fields[5] == wanted]
