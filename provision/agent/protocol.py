"""What the laptop and the agent say to each other."""

from __future__ import annotations

from enum import Enum


class ExitReason(str, Enum):
    """Why a job ended badly. The values are stored on workers and printed as `cause`, so they never change."""

    FAILED = "failed"
    OUT_OF_MEMORY = "out-of-memory"
    HUNG = "hung"
    LOST = "lost"
    CANCELLED = "cancelled"

    def __str__(self) -> str:
        # Python versions disagree on how a str enum is formatted, unless it says so itself.
        return self.value
