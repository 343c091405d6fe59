"""Who holds the chips, found without opening them."""

from __future__ import annotations

import contextlib
import glob
import os
import pwd
from typing import Any

from .files import system
from .processes import all_ids


def device_files() -> list[str]:
    root = glob.escape(system("dev"))
    return sorted(os.path.realpath(p) for name in ("accel[0-9]*", "vfio/[0-9]*") for p in glob.glob(f"{root}/{name}"))


def holders() -> list[dict[str, Any]]:
    found = []
    for pid in sorted({*_with_device_open(), *_with_lock()}):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/comm") as name:
            found.append({"pid": pid, "user": _user(os.stat(f"/proc/{pid}").st_uid), "command": name.read().strip()})
    return found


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


def _with_lock() -> list[int]:
    """Another user's open files are hidden from us, but the kernel's table of locks is not."""
    try:
        lock = os.stat(system("tmp/libtpu_lockfile"))
    except OSError:
        return []
    wanted = f"{os.major(lock.st_dev):02x}:{os.minor(lock.st_dev):02x}:{lock.st_ino}"
    with open("/proc/locks") as table:
        return [int(fields[4]) for fields in map(str.split, table) if fields[5] == wanted]
