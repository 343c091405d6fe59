"""Where things are on a worker, and how our own files are written."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
from collections.abc import Iterator
from typing import Any


def home(*parts: str) -> str:
    return os.path.join(os.environ["HOME"], *parts)


def ours(*parts: str) -> str:
    return home(".tpuvm", *parts)


def system(path: str) -> str:
    return os.path.join(os.environ.get("TPUVM_SYSTEM_ROOT", "/"), path)


def read_json(path: str, default: Any = None) -> Any:
    try:
        with open(path, encoding="utf-8") as file:
            return json.load(file)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return default


def write_private(path: str, text: str) -> None:
    """Readable by its owner alone from the first byte, and never half written."""
    os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
    draft = f"{path}.{os.getpid()}"
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(text.encode(errors="surrogateescape"))
    os.replace(draft, path)


def sha256(path: str) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        for chunk in iter(lambda: file.read(1 << 20), b""):
            digest.update(chunk)
    return digest.hexdigest()


@contextlib.contextmanager
def exclusive(name: str) -> Iterator[None]:
    with open(ours(f"{name}.lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def glibc() -> tuple[int, int]:
    major, minor = (os.confstr("CS_GNU_LIBC_VERSION") or "glibc 2.0").split()[1].split(".")[:2]
    return int(major), int(minor)
