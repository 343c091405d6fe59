"""Secrets, credentials and `files` in this login's home, readable by it alone."""

from __future__ import annotations

import base64
import contextlib
import gzip
import hashlib
import json
import os
import shutil
from collections.abc import Mapping
from typing import Any

from .files import backup_folder, home, ours, read_json, write_json, write_private
from .locks import exclusive
from .marks import keep_line, split_marked
from .wire import Channel

GIT_CONFIG = ".tpuvm/git/config"


def fingerprint(content: bytes, executable: bool) -> str:
    """Lines that tpuvm keeps in a file, such as its hook in .bashrc, are no part of it."""
    return "fx"[executable] + hashlib.sha256(split_marked(content)[1]).hexdigest()


def combine(fingerprints: Mapping[str, str | None]) -> str | None:
    return hashlib.sha256(json.dumps(fingerprints, sort_keys=True).encode()).hexdigest() if fingerprints else None


def placed() -> dict[str, str]:
    return dict(read_json(ours("belongings.json"), {}))


def _read(name: str) -> bytes | None:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError), open(home(name), "rb") as file:
        return file.read()
    return None


def _present(name: str) -> str | None:
    content = _read(name)
    return None if content is None else fingerprint(content, bool(os.stat(home(name)).st_mode & 0o100))


def digest() -> str | None:
    return combine({name: _present(name) for name in placed()})


def place(channel: Channel, revoke: bool = False) -> dict[str, Any]:
    """Make them what the channel holds. A file that was not ours, or was edited here, is kept unless we `revoke`."""
    given = json.loads(gzip.decompress(channel.incoming.read()))
    wanted = {name: (base64.b64decode(text), executable) for name, (text, executable) in given.items()}
    prints = {name: fingerprint(*file) for name, file in wanted.items()}
    backup, kept = backup_folder("files"), []
    with exclusive("belongings"):
        record = placed()
        # First, so that even an interrupted run leaves nothing that `--revoke` would miss.
        write_json(ours("belongings.json"), {**prints, **record})
        for name in sorted({*record, *wanted}):
            hooks, theirs = split_marked(_read(name) or b"")
            known = _present(name) in (record.get(name), prints.get(name))
            if theirs and not (known or revoke or name.startswith(".tpuvm/")):
                os.makedirs(os.path.dirname(os.path.join(backup, name)), exist_ok=True)
                shutil.copy2(home(name), os.path.join(backup, name))
                kept.append(name)
            content, executable = wanted.get(name, (b"", False))
            if name in wanted or hooks:
                write_private(home(name), hooks + split_marked(content)[1], 0o700 if executable else 0o600)
            elif os.path.lexists(home(name)):
                os.remove(home(name))
        if GIT_CONFIG in wanted:
            keep_line(home(".gitconfig"), f"[include] path = {GIT_CONFIG}")
        write_json(ours("belongings.json"), prints)
    return {"kept": kept, "backup": backup}
