"""Keep what a job printed, in bounded memory."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

KEPT_BYTES = 1_000_000


class Capture:
    """An output that keeps the end of each stream of each worker."""

    def __init__(self, limit: int = KEPT_BYTES) -> None:
        self._limit = limit
        self._kept: dict[tuple[int, str], bytearray] = defaultdict(bytearray)
        self._truncated: set[int] = set()

    def __call__(self, worker: int, stream: str, chunk: bytes) -> None:
        kept = self._kept[worker, stream]
        kept += chunk
        if len(kept) > self._limit:
            del kept[: -self._limit]
            self._truncated.add(worker)

    def text(self, worker: int, stream: str) -> str:
        return self._kept[worker, stream].decode(errors="replace")

    def everything(self, worker: int | None = None) -> list[bytes]:
        """Each stream of that worker, or of all."""
        return [bytes(kept) + b"\n" for (index, _), kept in self._kept.items() if worker in (None, index)]

    def as_data(self, exit_codes: Mapping[int, int | None]) -> list[dict[str, Any]]:
        return [
            {
                "worker": index,
                "exit_code": code,
                "stdout": self.text(index, "stdout"),
                "stderr": self.text(index, "stderr"),
                "truncated": index in self._truncated,
            }
            for index, code in sorted(exit_codes.items())
        ]
