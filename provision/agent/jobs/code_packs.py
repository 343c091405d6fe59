"""Pack the synced folder into tar.gz files, of which an edit changes only one.

A large file has a pack to itself. The others are packed in the order of their paths, and whether a file ends its pack
depends on that file's path and size alone. So adding, removing or editing a file moves no other pack's bounds.
"""

from __future__ import annotations

import gzip
import hashlib
import io
import os
import stat
import tarfile
from collections.abc import Mapping
from typing import IO, TypedDict

from ..masking import MASK, SHORTEST_CERTAIN_SECRET, SHORTEST_SECRET, Masker
from ..secret_markers import Hider
from ..sync import private_keys, sensitive_files

_SMALLEST_PACK_BYTES = 1 << 17
_USUAL_MOST_PACKS = 512  # Every attempt checks that each pack is still there.
_HEADER_BYTES = 512
_CHUNK = 4 << 20


class Notes(TypedDict):
    masked: list[str]  # A secret was hidden in these files.
    left_out: list[str]  # These files are credentials.


def divide(sizes: Mapping[str, int]) -> list[list[str]]:
    """The paths of each pack."""
    target, total = _SMALLEST_PACK_BYTES, sum(sizes.values()) + _HEADER_BYTES * len(sizes)
    while target * _USUAL_MOST_PACKS < total:
        target *= 2
    alone = [[name] for name, size in sorted(sizes.items()) if size >= target]
    shared: list[list[str]] = [[]]
    for name, size in sorted(sizes.items()):
        if size < target:
            shared[-1].append(name)
            if int(hashlib.sha256(os.fsencode(name)).hexdigest()[:12], 16) % target < size + _HEADER_BYTES:
                shared.append([])
    return [*filter(None, shared), *alone]


class Packer:
    """The same files give the same bytes, on any worker and at any time."""

    def __init__(self, root: str, secrets: Mapping[str, str]) -> None:
        self._root, self._secrets = root, secrets
        self._hiders = {length: Hider(secrets, length) for length in (SHORTEST_SECRET, SHORTEST_CERTAIN_SECRET)}

    def write(self, names: list[str], target: IO[bytes]) -> Notes:
        notes: Notes = {"masked": [], "left_out": []}
        packed = gzip.GzipFile("", "wb", 6, target, mtime=0)
        with packed, tarfile.open(fileobj=packed, mode="w", format=tarfile.PAX_FORMAT) as archive:
            for name in names:
                self._add(archive, name, notes)
        return notes

    def _add(self, archive: tarfile.TarFile, name: str, notes: Notes) -> None:
        path, entry = os.path.join(self._root, name), tarfile.TarInfo(name)
        status, hide = os.lstat(path), self._hiders[SHORTEST_CERTAIN_SECRET].text
        if stat.S_ISLNK(status.st_mode):
            entry.type, entry.linkname = tarfile.SYMTYPE, os.readlink(path)
        if sensitive_files.has_credential_name(name) or any(hide(one) != one for one in (name, entry.linkname)):
            return notes["left_out"].append(hide(name))
        if entry.issym():
            return archive.addfile(entry)
        entry.mode, entry.size = status.st_mode & 0o777, status.st_size
        with open(path, "rb") as file:
            head = file.read(private_keys.MAX_KEY_BYTES + 1)
            is_binary = b"\0" in head
            shortest = SHORTEST_CERTAIN_SECRET if is_binary else SHORTEST_SECRET
            if status.st_size > _CHUNK and not self._holds_secret(file, shortest):
                file.seek(0)
                return archive.addfile(entry, file)
            file.seek(0)
            content = file.read()
        if private_keys.contains_key(content) or (content == head and private_keys.is_key(content)):
            return notes["left_out"].append(name)
        hidden = self._hiders[shortest].content(content)
        for token in sensitive_files.tokens_in(hidden):
            hidden = hidden.replace(token, MASK.encode())
        if hidden != content:
            notes["masked"].append(name)
        entry.size = len(hidden)
        archive.addfile(entry, io.BytesIO(hidden))

    def _holds_secret(self, file: IO[bytes], shortest: int) -> bool:
        """This reads a large file piece by piece."""
        masker, last = Masker(self._secrets.values(), shortest=shortest), b""
        file.seek(0)
        for chunk in iter(lambda: file.read(_CHUNK), b""):
            masker.feed(chunk)
            if private_keys.contains_key(last + chunk) or sensitive_files.tokens_in(last + chunk):
                return True
            last = chunk[-1000:]
        masker.finish()
        return masker.has_masked
