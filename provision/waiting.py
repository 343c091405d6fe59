"""Waiting, always with a deadline."""

import time
from collections.abc import Iterator


def polls(seconds: float, *, first: float = 0.1, longest: float = 5.0) -> Iterator[None]:
    """Yield at once, then after growing pauses, and a last time when `seconds` have passed."""
    deadline = time.monotonic() + seconds
    pause = first
    while True:
        yield
        remaining = deadline - time.monotonic()
        if remaining <= 0:
            return
        time.sleep(min(pause, remaining))
        pause = min(pause * 1.4, longest)
