"""Keep what a job printed, in bounded memory."""

from collections import defaultdict

KEPT_BYTES = 1_000_000


class Capture:
    """An output that keeps the last megabyte of each stream of each worker."""

    def __init__(self) -> None:
        self._kept: dict[tuple[int, str], bytearray] = defaultdict(bytearray)
        self.truncated: set[int] = set()

    def __call__(self, worker: int, stream: str, chunk: bytes) -> None:
        kept = self._kept[worker, stream]
        kept += chunk
        if len(kept) > KEPT_BYTES:
            del kept[:-KEPT_BYTES]
            self.truncated.add(worker)

    def text(self, worker: int, stream: str) -> str:
        return self._kept[worker, stream].decode(errors="replace")
