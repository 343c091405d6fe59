"""The folders that buckets are mounted on. Nothing here enters a mount, since a dead one can hang its visitors."""

from __future__ import annotations

import contextlib
import glob
import os
import subprocess

from .worker import Failure, attempt, read

_ANSWER_SECONDS = 20


def file_systems() -> dict[str, str]:
    """This maps each mount point to its type."""
    return {fields[1]: fields[2] for fields in map(str.split, read("/proc/self/mounts").splitlines())}


def is_live(mount: str) -> bool:
    if file_systems().get(mount) != "fuse.gcsfuse":
        return False
    quiet = subprocess.DEVNULL
    probe = subprocess.Popen(["stat", "--file-system", mount], stdin=quiet, stdout=quiet, stderr=quiet)
    try:
        return probe.wait(_ANSWER_SECONDS) == 0
    except subprocess.TimeoutExpired:
        probe.kill()  # It is not waited for, since it may not end before gcsfuse does.
        return False


def require_vacant(mount: str) -> None:
    if kind := file_systems().get(mount):
        raise Failure(f"a file system ({kind}) is mounted on {mount} already; unmount it, or choose another `mount`")
    if os.path.realpath(mount) != mount:
        raise Failure(f"{mount} leads through a link to {os.path.realpath(mount)}; give a path without links")
    if os.path.lexists(mount) and not os.path.isdir(mount):
        raise Failure(f"{mount} is a file; move it aside, or choose another `mount`")
    if os.path.isdir(mount) and (names := sorted(os.listdir(mount))):
        raise Failure(
            f"{mount} is not empty (it holds {names[0]!r}), and a mount would hide that; "
            "move its contents aside, or choose another `mount`"
        )


def require_unused(mount: str) -> None:
    for link in [
        *glob.glob("/proc/[0-9]*/cwd"),
        *glob.glob("/proc/[0-9]*/fd/*"),
        *glob.glob("/proc/[0-9]*/map_files/*"),
    ]:
        with contextlib.suppress(OSError):
            if f"{os.readlink(link)}/".startswith(f"{mount}/"):
                pid = link.split("/")[2]
                raise Failure(
                    f"{mount} is in use by process {pid} ({read(f'/proc/{pid}/comm').strip()}), so no mount was "
                    "changed; let it finish, or end it"
                )


def _make_folders(path: str) -> None:
    """A new folder gets its parent's owner, so that those made in a home stay the login's."""
    if not os.path.isdir(path):
        _make_folders(os.path.dirname(path))
        parent = os.stat(os.path.dirname(path))
        os.mkdir(path, 0o755)
        os.chown(path, parent.st_uid, parent.st_gid)


def seal(mount: str) -> bool:
    """Make the bare folder refuse reads and writes. False if its file system cannot keep root out too."""
    _make_folders(mount)
    if os.stat(mount).st_mode & 0o777:
        os.chmod(mount, 0)
    return attempt(["chattr", "+i", mount]).returncode == 0


def unseal(mount: str, found_mode: int | None) -> None:
    """Put back what was there: no folder, or an empty one with this mode."""
    attempt(["chattr", "-i", mount])
    if not os.path.isdir(mount):
        return
    if found_mode is None and not os.listdir(mount):
        os.rmdir(mount)
    else:
        os.chmod(mount, 0o755 if found_mode is None else found_mode)
