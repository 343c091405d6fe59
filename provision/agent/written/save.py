"""Copy written files to `outputs`, within a size and a time, with a record of what did not fit."""

from __future__ import annotations

import collections
import contextlib
import json
import math
import os
import re
import threading
import time
from collections.abc import Iterator
from typing import IO, Any

from .. import google, outputs
from ..files import home, ours, read_bytes, read_json, write_json
from ..locks import exclusive
from ..masking import SHORTEST_CERTAIN_SECRET, SHORTEST_SECRET, Masker
from ..protocol.written import SAVE_BYTES, SavedFiles, SaveWrittenFiles, UnsavedFile
from ..sync import manifest, private_keys, user_files
from ..wire import Channel, Failure
from . import find
from .find import Written

_UPLOADS_AT_ONCE = 16
_CHUNK = 4 << 20
_SMALL_BYTES, _SMALL_FILES_FIRST = 10**7, 1000
_NAMES_IN_RECORD = 1000
_RECORD_SHARE = 0.1  # This share of the time is kept for writing the record.
_TOO_LARGE = f"it is past the limit of {SAVE_BYTES // 10**9} GB"
_TOO_LATE = "the time was up"


class _NotSaved(Exception):
    """One file cannot be saved, through no fault of `outputs`. The argument says why."""


@SaveWrittenFiles.handler
def save_folder(channel: Channel, request: SaveWrittenFiles) -> SavedFiles:
    folder = request.folder or find.current_folder()
    return save(request.place, request.key, [folder], request.seconds, request.since)


def save(place: dict[str, str], key: str, folders: list[str], seconds: float, since: float | None = None) -> SavedFiles:
    """The first folder's files go to `KEY/worker-N/`, and those of any other to `KEY/worker-N-FOLDER/`."""
    deadline = time.monotonic() + seconds * (1 - _RECORD_SHARE)
    with exclusive("save", timeout=seconds):
        search = find.Search(
            (time.monotonic() + deadline) / 2, -math.inf if since is None else since, place["location"]
        )
        return _Save(place, key, folders, search.run(folders), deadline).run()


def _worker_index() -> int:
    match = re.search(rb"(?m)^tpuvm_set TPUVM_WORKER (\d+)$", read_bytes(ours("activate.sh")))
    return int(match[1]) if match else 0


def in_order_of_worth(files: list[Written]) -> list[Written]:
    """Small files such as metrics and notebooks come first, and then the newest, which is the latest checkpoint."""
    newest_first = sorted(files, key=lambda file: -file.status.st_mtime)
    small = [file for file in newest_first if file.status.st_size <= _SMALL_BYTES][:_SMALL_FILES_FIRST]
    return list({file.in_home: file for file in (*small, *newest_first)}.values())


class _Save:
    """One pass over the files that a search has found."""

    def __init__(
        self, place: dict[str, str], key: str, folders: list[str], search: find.Search, deadline: float
    ) -> None:
        self._place = place
        self._stem = f"{key}/worker-{_worker_index()}"
        self._address = f"{place['location']}/{self._stem}"
        self._folders = folders
        self._search = search
        self._deadline = deadline
        self._secrets = list(user_files.stored_secrets().values())
        self._masker = Masker(self._secrets)
        self._saved: dict[str, dict[str, Any]] = read_json(ours(find.SAVED_LIST), {})
        self._unsaved: dict[str, tuple[Written, str]] = {}  # Each file is here, with the reason, until it is saved.
        self._error: str | None = None
        self._lock = threading.Lock()  # An upload that is stuck may still end while the result is being read.

    def run(self) -> SavedFiles:
        waiting: collections.deque[Written] = collections.deque()
        room = SAVE_BYTES
        for file in in_order_of_worth(self._search.found):
            fits = file.status.st_size <= room
            self._unsaved[file.in_home] = file, _TOO_LATE if fits else _TOO_LARGE
            if fits:
                room -= file.status.st_size
                waiting.append(file)
        # The record comes first too, so that it names the files if the slice is cut off in the middle.
        if (self._unsaved or self._search.unsearched) and self._write_record():
            self._upload_all(waiting)
            with self._lock, contextlib.suppress(OSError):  # On a full disk, the next save repeats this one.
                write_json(ours(find.SAVED_LIST), self._saved)
            self._write_record()
        return self._result()

    def _upload_all(self, waiting: collections.deque[Written]) -> None:
        def work_through_queue() -> None:
            with contextlib.suppress(IndexError):
                while time.monotonic() < self._deadline:
                    self._save_file(waiting.popleft())

        threads = [threading.Thread(target=work_through_queue, daemon=True) for _ in range(_UPLOADS_AT_ONCE)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(max(0, self._deadline - time.monotonic()))

    def _save_file(self, file: Written) -> None:
        try:
            google.with_retries(lambda: self._upload(file))
        except (_NotSaved, Failure, OSError) as error:
            with self._lock:
                self._unsaved[file.in_home] = file, str(error)
                if not isinstance(error, _NotSaved):
                    self._error = str(error)

    def _upload(self, file: Written) -> None:
        try:
            # It may have become a link or a pipe since it was found.
            descriptor = os.open(home(file.in_home), os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        except OSError as error:
            raise _NotSaved(f"it cannot be read: {error.strerror}") from error
        with open(descriptor, "rb") as source:
            status = os.fstat(descriptor)
            head = os.pread(descriptor, private_keys.MAX_KEY_BYTES + 1, 0)
            is_small = len(head) <= private_keys.MAX_KEY_BYTES
            if is_small and (private_keys.is_key(head) or private_keys.contains_key(head)):
                with self._lock:
                    self._search.left_out[file.folder, file.path] = "credentials"
                    del self._unsaved[file.in_home]
                return
            shortest = SHORTEST_CERTAIN_SECRET if b"\0" in head else SHORTEST_SECRET
            masker = Masker(self._secrets, shortest=shortest, keep_length=True)
            name = f"{self._stem}{self._suffix(file.folder)}/{self._masker.text(file.path)}"
            chunks = self._read(source, status.st_size, masker)
            outputs.put_stream(self._place, _storable(name), chunks, status.st_size, "application/octet-stream")
        with self._lock:
            del self._unsaved[file.in_home]
            self._saved[file.in_home] = {
                "signature": manifest.signature(status),
                "place": self._address,
                "path": self._shown(file.folder, file.path),
                "bytes": status.st_size,
                "masked": masker.has_masked,
            }

    def _read(self, source: IO[bytes], size: int, masker: Masker) -> Iterator[bytes]:
        while size:
            if time.monotonic() > self._deadline:
                raise _NotSaved(_TOO_LATE)
            chunk = source.read(min(size, _CHUNK))
            if not chunk:
                raise _NotSaved("it was cut short while it was being copied")
            size -= len(chunk)
            yield masker.feed(chunk)
        yield masker.finish()

    def _suffix(self, folder: str) -> str:
        return "" if folder == self._folders[0] else "-" + folder.replace(".tpuvm/backups/", "backups/")

    def _shown(self, folder: str, path: str) -> str:
        return self._masker.text(f"~/{folder}/{path}" if self._suffix(folder) else path)

    def _write_record(self) -> bool:
        content = json.dumps({"format": 1, **self._result()}, indent=2).encode()
        try:
            google.with_retries(lambda: outputs.put(self._place, f"{self._stem}.json", content))
        except (Failure, OSError) as error:
            with self._lock:
                self._error = str(error)
                self._unsaved = {name: (file, str(error)) for name, (file, _) in self._unsaved.items()}
            return False
        return True

    def _result(self) -> SavedFiles:
        with self._lock:
            saved = [entry for entry in self._saved.values() if entry["place"] == self._address]
            left_out = sorted(self._search.left_out.items())[:_NAMES_IN_RECORD]
            unsaved = [((file.folder, file.path), file.status.st_size, why) for file, why in self._unsaved.values()]
        unsaved += [(where, 0, why) for where, why in self._search.unsearched.items()]
        largest = sorted(unsaved, key=lambda item: -item[1])[:_NAMES_IN_RECORD]
        return {
            "place": self._address,
            "files": len(saved),
            "bytes": sum(entry["bytes"] for entry in saved),
            "masked": sorted(entry["path"] for entry in saved if entry["masked"])[:_NAMES_IN_RECORD],
            "left_out": {self._shown(*where): kind for where, kind in left_out},
            "unsaved": [UnsavedFile(path=self._shown(*where), bytes=size, why=why) for where, size, why in largest],
            "unsaved_files": len(unsaved),
            "unsaved_bytes": sum(size for _, size, _ in unsaved),
            "error": self._error,
        }


def _storable(name: str) -> str:
    """Cloud Storage refuses line ends and bytes that are not UTF-8 in a name, so those are written as in a URL."""
    return re.sub("[\r\n\udc80-\udcff]", lambda match: f"%{ord(match[0]) & 0xFF:02X}", name)
