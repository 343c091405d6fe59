"""What can stand in sync's way on a worker. A clash is a path and one of these codes."""

from __future__ import annotations

import os
import re
import stat

from .files import read_bytes

FILE = "file"
LINK = "link"
FOLDER = "folder"
MOUNT = "mount"
SPECIAL = "special"
READ_ONLY = "read-only"


def kind_of(status: os.stat_result) -> str:
    if stat.S_ISREG(status.st_mode):
        return FILE
    if stat.S_ISLNK(status.st_mode):
        return LINK
    return FOLDER if stat.S_ISDIR(status.st_mode) else SPECIAL


def mount_points() -> set[str]:
    """Read the kernel's mount table, since `os.path.ismount` misses a bind mount from the same disk."""
    points = set()
    for line in read_bytes("/proc/self/mountinfo").splitlines():
        escaped = line.split(b" ")[4]
        points.add(os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), escaped)))
    return points
