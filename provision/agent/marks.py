"""The one line that tpuvm keeps in a file of someone else's, such as .gitconfig."""

from __future__ import annotations

import os

from .files import read_bytes, write_private

_MARK = b" # added by tpuvm\n"


def split_marked(content: bytes) -> tuple[bytes, bytes]:
    """The line that tpuvm keeps in someone else's file, and the rest."""
    if _MARK not in content:
        return b"", content
    lines = content.splitlines(keepends=True)
    return b"".join(n for n in lines if n.endswith(_MARK)), b"".join(n for n in lines if not n.endswith(_MARK))


def has_line(path: str, line: str) -> bool:
    return split_marked(read_bytes(path))[0] == os.fsencode(line) + _MARK


def keep_line(path: str, line: str) -> None:
    """Make this our one line in that file, at its top."""
    if not has_line(path, line):
        write_private(os.path.realpath(path), os.fsencode(line) + _MARK + split_marked(read_bytes(path))[1])
