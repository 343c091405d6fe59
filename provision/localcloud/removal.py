"""Delete a worker's files."""

import contextlib
import os
import re
import shutil
from pathlib import Path


def _mount_points() -> set[Path]:
    fields = (line.split(b" ")[4] for line in Path("/proc/self/mountinfo").read_bytes().splitlines())
    return {Path(os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda m: bytes([int(m[1], 8)]), field))) for field in fields}


def remove_tree(folder: Path) -> None:
    """Leave whatever a job has mounted below it. That may be a real bucket, and `rmtree` would empty it."""
    _remove(folder.resolve(), _mount_points())


def _remove(path: Path, mount_points: set[Path]) -> None:
    if path in mount_points:
        return
    if any(path in point.parents for point in mount_points):
        for child in path.iterdir():
            _remove(child, mount_points)
    elif path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        with contextlib.suppress(OSError):
            path.unlink()
