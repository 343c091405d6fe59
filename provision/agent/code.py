"""The worker's half of sync. It keeps a list of what sync put here, and never deletes anything else.

A file's fingerprint is its mode in octal, or `l` for a link, followed by the SHA-256 of its content.
"""

from __future__ import annotations

import contextlib
import gzip
import hashlib
import json
import os
import shutil
import stat
import zlib
from typing import Any

from . import presence
from .files import backup_folder, home, ours, read_json, sha256, write_json, write_variables
from .locks import exclusive
from .wire import Channel, Failure

PARTIAL = "partial"  # in place of a digest, where only the listing can tell what is here
_CHUNK = 1 << 20


def mode_of(status: os.stat_result) -> int:
    return status.st_mode & 0o777 | 0o400


def fingerprint(path: str, status: os.stat_result) -> str:
    if stat.S_ISLNK(status.st_mode):
        return "l" + hashlib.sha256(os.readlink(os.fsencode(path))).hexdigest()
    if stat.S_ISREG(status.st_mode):
        return f"{mode_of(status):o}{sha256(path)}"
    return "other"


def signature(status: os.stat_result) -> int:
    """While this stays the same, so does the content. A hash of numbers is the same in every process."""
    return hash((status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_mode))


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
    os.chdir(home())  # short paths are looked up sooner, and there may be 200,000
    root = os.path.join(folder, "")
    return {
        "digest": record["digest"],
        "revision": record.get("revision"),
        "altered": [name for name, entry in record["files"].items() if _present(root + name, entry) != entry[0]],
        "current": read_json(ours("workdir.json")) == folder,
    }


def listing(channel: Channel, folder: str) -> dict[str, str]:
    return {name: entry[0] for name, entry in _record(folder)["files"].items()}


def apply(channel: Channel, folder: str, base: str | None, digest: str, revision: dict[str, str]) -> Any:
    """Take a change from the channel. Nothing is touched until all of it has arrived."""
    with presence.busy(), exclusive("sync"):
        record = _record(folder)
        if record["digest"] != base:
            raise Failure("another sync changed it meanwhile; sync again")
        staging = ours("sync", "staging")
        shutil.rmtree(staging, ignore_errors=True)
        os.makedirs(staging)
        try:
            sent, gone = _receive(channel, staging)
            tree = _Tree(folder, record["files"])
            # Until it is whole no digest fits, and the files on their way count as ours, should they have to go.
            arriving = {name: [wanted, None] for name, wanted in sent.items() if name not in tree.files}
            if arriving:
                write_json(ours("sync", f"{folder}.json"), {"digest": PARTIAL, "files": {**arriving, **tree.files}})
            for name in gone:
                tree.remove(name)
            for number, (name, wanted) in enumerate(sent.items()):
                tree.place(name, os.path.join(staging, str(number)), wanted)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        write_variables("revision", revision)
        write_json(ours("sync", f"{folder}.json"), {"digest": digest, "revision": revision, "files": tree.files})
        write_json(ours("workdir.json"), folder)
        return {"kept": tree.kept, "backup": tree.backup}


def _receive(channel: Channel, staging: str) -> tuple[dict[str, str], list[str]]:
    """A gzip stream: a line of what is sent and gone; then for each file its size and mode, content and checksum."""
    sent = {}
    try:
        with gzip.GzipFile(fileobj=channel.incoming, mode="rb") as stream:
            links, gone = json.loads(stream.readline())
            for number, (name, is_link) in enumerate(links.items()):
                size, mode = map(int, stream.readline().split())
                _stage(stream, os.path.join(staging, str(number)), size, None if is_link else mode)
                sent[name] = ("l" if is_link else f"{mode:o}") + stream.read(32).hex()
            stream.read()  # to gzip's own checksum
    except (EOFError, ValueError, zlib.error, gzip.BadGzipFile) as error:
        raise Failure("the transfer was cut short, and nothing was changed") from error
    return sent, gone


def _stage(stream: gzip.GzipFile, path: str, size: int, mode: int | None) -> None:
    if mode is None:
        return os.symlink(stream.read(size), os.fsencode(path))
    with open(path, "wb") as file:
        for start in range(0, size, _CHUNK):
            file.write(stream.read(min(_CHUNK, size - start)))
        os.fchmod(file.fileno(), mode)


class _Tree:
    def __init__(self, folder: str, files: dict[str, list[Any]]) -> None:
        self.root = home(folder)
        self.files = files
        self.kept: list[str] = []
        self.backup = backup_folder(folder)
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
        try:
            os.replace(staged, path)
        except OSError:  # the folder is on another disk, and only a rename within one is atomic
            os.replace(shutil.move(staged, os.path.join(os.path.dirname(path), ".tpuvm-incoming")), path)
        self.files[name] = [wanted, signature(os.lstat(path))]
