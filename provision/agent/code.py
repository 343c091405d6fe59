"""The worker's half of sync. It keeps a list of what sync put here, and never deletes anything else.

A file's fingerprint is its kind (`f`, `x` if executable, `l` for a link) followed by the SHA-256 of its content.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import shutil
import stat
import time
from typing import Any

from .files import exclusive, home, ours, read_json, sha256, write_private
from .wire import Channel, Failure


def fingerprint(path: str, status: os.stat_result) -> str:
    if stat.S_ISLNK(status.st_mode):
        return "l" + hashlib.sha256(os.readlink(os.fsencode(path))).hexdigest()
    if stat.S_ISREG(status.st_mode):
        return ("x" if status.st_mode & stat.S_IXUSR else "f") + sha256(path)
    return "other"


def signature(status: os.stat_result) -> list[int]:
    """While this stays the same, so does the content."""
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_mode]


def _record(folder: str) -> dict[str, Any]:
    return dict(read_json(ours("sync", f"{folder}.json"), {"digest": None, "files": {}}))


def _present(path: str, entry: list[Any] | None) -> str | None:
    try:
        status = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return str(entry[0]) if entry and entry[1] == signature(status) else fingerprint(path, status)


def survey(folder: str) -> dict[str, Any]:
    record = _record(folder)
    altered = [name for name, entry in record["files"].items() if _present(home(folder, name), entry) != entry[0]]
    return {"digest": record["digest"], "altered": altered, "current": read_json(ours("workdir.json")) == folder}


def listing(channel: Channel, folder: str) -> dict[str, str]:
    return {name: entry[0] for name, entry in _record(folder)["files"].items()}


def apply(channel: Channel, folder: str, base: str | None, digest: str, sent: dict[str, str], gone: list[str]) -> Any:
    """Take an archive of the `sent` files from the channel. Nothing is touched until all of it has arrived."""
    with exclusive("sync"):
        record = _record(folder)
        if record["digest"] != base:
            raise Failure("another sync changed it meanwhile; sync again")
        staging = ours("sync", "staging")
        shutil.rmtree(staging, ignore_errors=True)
        os.makedirs(staging)
        try:
            _receive(channel, staging, len(sent))
            tree = _Tree(folder, record["files"])
            for name in gone:
                tree.remove(name)
            for number, (name, wanted) in enumerate(sent.items()):
                tree.place(name, os.path.join(staging, str(number)), wanted)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        write_private(ours("sync", f"{folder}.json"), json.dumps({"digest": digest, "files": tree.files}))
        write_private(ours("workdir.json"), json.dumps(folder))
        return {"kept": tree.kept, "backup": tree.backup}


def _receive(channel: Channel, staging: str, count: int) -> None:
    """Members come in the order of `sent`; their names in the archive are never used as paths."""
    import tarfile

    received = 0
    with contextlib.suppress(tarfile.TarError, EOFError), tarfile.open(
        fileobj=channel.incoming, mode="r|gz"
    ) as archive:
        for member in archive:
            target = os.path.join(staging, str(received))
            if member.issym():
                os.symlink(member.linkname, target)
            else:
                content = archive.extractfile(member)
                assert content
                with open(target, "wb") as file:
                    shutil.copyfileobj(content, file)
                os.chmod(target, member.mode & 0o777 | 0o600)
            received += 1
    if received != count:
        raise Failure("the transfer was cut short, and nothing was changed")


class _Tree:
    def __init__(self, folder: str, files: dict[str, list[Any]]) -> None:
        self.root = home(folder)
        self.files = files
        self.kept: list[str] = []
        self.backup = ours("backups", f"{folder}-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}")
        os.makedirs(self.root, exist_ok=True)

    def _keep(self, name: str) -> None:
        os.makedirs(os.path.dirname(os.path.join(self.backup, name)), exist_ok=True)
        shutil.move(os.path.join(self.root, name), os.path.join(self.backup, name))
        self.kept.append(name)

    def _blocking_parent(self, name: str) -> str | None:
        """A file or link where one of `name`'s folders should be. We write and delete through no link."""
        parts = name.split("/")
        for parent in ("/".join(parts[:depth]) for depth in range(1, len(parts))):
            path = os.path.join(self.root, parent)
            if os.path.lexists(path) and not stat.S_ISDIR(os.lstat(path).st_mode):
                return parent
        return None

    def remove(self, name: str) -> None:
        path, entry = os.path.join(self.root, name), self.files.pop(name)
        present = None if self._blocking_parent(name) else _present(path, entry)
        if present == entry[0]:
            os.remove(path)
        elif present not in (None, "other"):
            self._keep(name)
        with contextlib.suppress(OSError):
            while present and (name := os.path.dirname(name)):
                os.rmdir(os.path.join(self.root, name))

    def place(self, name: str, staged: str, wanted: str) -> None:
        path, entry = os.path.join(self.root, name), self.files.get(name)
        if parent := self._blocking_parent(name):
            self._keep(parent)
        if _present(path, entry) not in (None, wanted, entry and entry[0]):
            self._keep(name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        # The folder may be on another disk, and only a rename within one is atomic.
        os.replace(shutil.move(staged, os.path.join(os.path.dirname(path), ".tpuvm-incoming")), path)
        self.files[name] = [wanted, signature(os.lstat(path))]
