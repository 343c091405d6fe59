"""This very build of tpuvm, packed as a wheel would lay it out, however it was installed here."""

import functools
import hashlib
import io
import tarfile
from collections.abc import Iterator
from pathlib import Path

from provision.resources import COLLECTION, PACKAGE, TEMPLATES

LOCK = PACKAGE / "controller/requirements.txt"
_PLACES = {
    "provision": PACKAGE,
    "provision/_data/ansible_collections/tpuvm/workers": COLLECTION,
    "provision/_data/templates": TEMPLATES,
}


def _files_in(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name in ("__pycache__", "_data"):
            continue
        if path.is_dir():
            yield from _files_in(path)
        elif path.is_file():
            yield path


@functools.cache
def files() -> dict[str, bytes]:
    return {
        f"{place}/{path.relative_to(folder).as_posix()}": path.read_bytes()
        for place, folder in _PLACES.items()
        for path in _files_in(folder)
    }


def digest() -> str:
    total = hashlib.sha256()
    for name, content in files().items():
        total.update(name.encode() + hashlib.sha256(content).digest())
    return total.hexdigest()[:16]


def packed() -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in files().items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()
