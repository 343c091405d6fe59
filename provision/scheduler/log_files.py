"""The controller's copy of an attempt's output. Each worker's is in pieces that are named by their offsets."""

import shutil
from collections.abc import Callable
from pathlib import Path

from provision.scheduler.model import LogChunk

_PIECE_BYTES = 32_000_000  # The last two pieces are kept.
_TOTAL_BYTES = 2_000_000_000
_CHUNK_BYTES = 1_000_000


def _pieces(path: Path) -> dict[int, list[tuple[int, Path]]]:
    pieces: dict[int, list[tuple[int, Path]]] = {}
    for file in sorted(path.glob("*.log")):
        worker, _, start = file.stem.partition("-")
        pieces.setdefault(int(worker), []).append((int(start), file))
    return pieces


class LogWriter:
    """An `Output` for one reading of the logs from their start. What an earlier reading stored is not stored again."""

    def __init__(self, path: Path) -> None:
        self._path = path
        path.mkdir(parents=True, exist_ok=True, mode=0o700)
        self._heard: dict[int, int] = {}
        self._last = {worker: pieces[-1] for worker, pieces in _pieces(path).items()}

    def __call__(self, worker: int, stream: str, chunk: bytes) -> None:
        offset = self._heard.get(worker, 0)
        self._heard[worker] = offset + len(chunk)
        start, file = self._last.get(worker) or self._new_piece(worker, 0)
        stored = start + file.stat().st_size
        if stored - start >= _PIECE_BYTES:
            for _, old in _pieces(self._path)[worker][:-1]:
                old.unlink()
            start, file = self._new_piece(worker, stored)
        with open(file, "ab") as log:
            log.write(chunk[max(0, stored - offset) :])

    def _new_piece(self, worker: int, start: int) -> tuple[int, Path]:
        file = self._path / f"{worker}-{start:015}.log"
        file.touch(mode=0o600)
        self._last[worker] = start, file
        return start, file


def read(path: Path, offsets: dict[int, int]) -> list[LogChunk]:
    chunks = []
    for worker, pieces in sorted(_pieces(path).items()):
        for start, file in pieces:
            offset = max(start, offsets.get(worker, 0))
            try:
                with open(file, "rb") as log:
                    log.seek(offset - start)
                    content = log.read(_CHUNK_BYTES)
            except FileNotFoundError:
                continue  # The writer has just dropped this piece.
            if content:
                chunks.append(LogChunk(worker, offset + len(content), content))
                break
    return chunks


def discard(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)


def trim(root: Path, is_kept_elsewhere: Callable[[str], bool]) -> None:
    """Drop the oldest attempts' logs, as far as they may be, so that a long sweep cannot fill the disk."""
    total = 0
    for path in sorted(root.glob("*"), key=lambda path: path.stat().st_mtime, reverse=True):
        total += sum(file.stat().st_size for file in path.glob("*.log"))
        if total > _TOTAL_BYTES and is_kept_elsewhere(path.name):
            discard(path)
