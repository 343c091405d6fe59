"""What a place must do to hold images, and the simplest such place: a folder."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

from provision.errors import TpuvmError

CHUNK = 1 << 20


class StoreError(TpuvmError):
    pass


class Store(Protocol):
    location: str

    def exists(self, key: str) -> bool: ...

    def chunks(self, key: str) -> Iterator[bytes]: ...

    def put(self, key: str, source: Path, overwrite: bool = False) -> bool:
        """Write all of it or nothing. Returns False if the key is taken, which the store decides in one step."""

    def keys(self, folder: str) -> list[str]: ...

    def delete(self, key: str) -> None: ...

    def read_ticket(self, key: str) -> dict[str, Any] | None:
        """How a worker can read the key by itself, if it can."""

    def upload_url(self, key: str, size: int) -> str | None:
        """Where a worker can PUT the key with no credentials, if anywhere."""


class FolderStore:
    def __init__(self, root: Path) -> None:
        self._root = root
        self.location = str(root)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(f"the image store {self.location} cannot be used: {error}") from error

    def exists(self, key: str) -> bool:
        with self._explained():
            return (self._root / key).exists()

    def chunks(self, key: str) -> Iterator[bytes]:
        with self._explained(), open(self._root / key, "rb") as file:
            yield from iter(lambda: file.read(CHUNK), b"")

    def put(self, key: str, source: Path, overwrite: bool = False) -> bool:
        target = self._root / key
        with self._explained():
            # It is private, as libtpu may not be redistributed.
            self._root.mkdir(parents=True, exist_ok=True, mode=0o700)
            target.parent.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._root) as scratch:
                draft = shutil.copyfile(source, Path(scratch, "draft"))
                try:
                    os.replace(draft, target) if overwrite else os.link(draft, target)
                except FileExistsError:
                    return False
        return True

    def keys(self, folder: str) -> list[str]:
        with self._explained():
            return sorted(f"{folder}/{path.name}" for path in (self._root / folder).glob("*"))

    def delete(self, key: str) -> None:
        with self._explained():
            (self._root / key).unlink(missing_ok=True)

    def read_ticket(self, key: str) -> None:
        return None

    def upload_url(self, key: str, size: int) -> None:
        return None
