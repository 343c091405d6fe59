"""Where buckets are mounted, found without entering one: a walk there is billed, and a dead one hangs it."""

from __future__ import annotations

import os
import re
from collections.abc import Container
from typing import Any

from .files import read_bytes, read_json, system

_MOST_LINKS = 40


def recorded() -> dict[str, dict[str, Any]]:
    """What the `mounts` role has set up for any login, mounted at the moment or not, by its real path."""
    entries = read_json(system("etc/tpuvm/mounts.json"), {}).get("mounts", [])
    return {os.path.realpath(system("")).rstrip("/") + entry["mount"]: entry for entry in entries}


def file_systems() -> dict[str, str]:
    """Read the kernel's mount table, since `os.path.ismount` misses a bind mount from the same disk."""
    found = {}
    for line in read_bytes("/proc/self/mountinfo").splitlines():
        point = re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), line.split(b" ")[4])
        found[os.fsdecode(point)] = os.fsdecode(line.partition(b" - ")[2].split(b" ")[0])
    return found


def gcsfuse_points() -> set[str]:
    return {point for point, kind in file_systems().items() if kind == "fuse.gcsfuse"}


def bucket_points() -> set[str]:
    """A walk stops at these. They include buckets that were mounted by hand."""
    return {*recorded(), *gcsfuse_points()}


def resolve(path: str, stops: Container[str]) -> tuple[str, str | None]:
    """Like `os.path.realpath` for an absolute path, but it goes no further than one of `stops`, and names that one."""
    reached, ahead, links = "/", path.split("/"), 0
    while ahead:
        step = os.path.normpath(os.path.join(reached, ahead.pop(0)))
        if step in stops:
            return os.path.join(step, *ahead), step
        if links < _MOST_LINKS and os.path.islink(step):
            target, links = os.readlink(step), links + 1
            reached, ahead = "/" if os.path.isabs(target) else reached, [*target.split("/"), *ahead]
        else:
            reached = step
    return reached, None


def leads_into(path: str, stops: Container[str]) -> str | None:
    """The mount point that the path is, lies under, or reaches by links."""
    return resolve(path, stops)[1] if stops else None
