"""Why a worker could not be reached, from what ssh printed."""

import enum

from provision.agent.wire import ErrorCode
from provision.errors import TpuvmError
from provision.text import format_workers


class Cause(enum.Enum):
    HOST_KEY = "showed an unexpected host key"
    KEY_REFUSED = "refused our SSH key"
    REFUSED = "refused the SSH connection"
    SILENT = "did not answer SSH"
    DROPPED = "dropped the SSH connection"


def cause_of(complaint: str) -> Cause:
    for cause, signs in (
        (Cause.HOST_KEY, ("Host key verification failed", "IDENTIFICATION HAS CHANGED")),
        (Cause.KEY_REFUSED, ("Permission denied",)),
        (Cause.REFUSED, ("Connection refused",)),
        (Cause.SILENT, ("timed out", "No route to host", "Network is unreachable")),
    ):
        if any(sign in complaint for sign in signs):
            return cause
    return Cause.DROPPED


class WorkerError(TpuvmError):
    """Some workers failed. Those that failed alike share a line.

    `codes` has an entry for each worker whose agent gave the reason.
    """

    def __init__(self, reasons: dict[int, str], codes: dict[int, ErrorCode] | None = None) -> None:
        alike: dict[str, list[int]] = {}
        for index, reason in sorted(reasons.items()):
            alike.setdefault(reason, []).append(index)
        super().__init__("\n".join(f"{format_workers(indexes)}: {reason}" for reason, indexes in alike.items()))
        self.reasons = reasons
        self.codes = codes or {}


class Unreachable(WorkerError):
    def __init__(self, complaints: dict[int, str]) -> None:
        self.complaints = complaints
        self.causes = {index: cause_of(complaint) for index, complaint in complaints.items()}
        super().__init__({index: cause.value for index, cause in self.causes.items()})
