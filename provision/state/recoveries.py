"""Whether a name has a job that is to be recovered after a preemption. `down`, `stop` and `cancel` cancel that."""

from dataclasses import dataclass
from pathlib import Path

from provision.state import home

_PENDING_FILE = "pending"
_CANCELLED_FILE = "called-off"


@dataclass(frozen=True)
class RecoveryFolder:
    """The marks that other commands read and set, while the job's watcher owns the rest of the folder."""

    path: Path

    def pending(self) -> str | None:
        """The id of the job's current attempt."""
        file = self.path / _PENDING_FILE
        return file.read_text() if file.exists() and not self.is_cancelled() else None

    def set_pending(self, attempt_id: str) -> None:
        home.write_atomically(self.path / _PENDING_FILE, attempt_id)

    def cancel(self) -> None:
        if self.path.exists():
            (self.path / _CANCELLED_FILE).touch()

    def is_cancelled(self) -> bool:
        return (self.path / _CANCELLED_FILE).exists()


def folder(name: str) -> RecoveryFolder:
    return RecoveryFolder(home.path("slices", name, "recovery"))


def pending(name: str) -> str | None:
    return folder(name).pending()


def cancel(name: str) -> None:
    folder(name).cancel()
