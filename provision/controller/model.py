"""What the user asks of a controller, and what a controller's VM is told."""

import enum
from dataclasses import dataclass
from typing import Any

from provision.errors import BadInput, TpuvmError

FOLDER = ".tpuvm-controller"  # It is in the home of the login that made the VM.
REPLY_MARK = b"tpuvm "  # It tells the controller's lines from whatever a login script prints.
DEFAULT_LIFETIME = 7 * 86400
_LIFETIME_RANGE = (30, 120 * 86400)  # These are Google's limits.
_WIND_DOWN_SECONDS = 600


class Work(enum.StrEnum):
    QUEUE = "queue"
    RECOVERY = "recovery"


class ControllerGone(TpuvmError):
    """The VM has been deleted, or takes no more work because it is about to be."""


@dataclass(frozen=True)
class Choice:
    """The flags. With no `place`, work joins a controller that the name has already, and otherwise stays here."""

    place: str | None = None
    lifetime: float | None = None

    def __post_init__(self) -> None:
        if self.place not in (None, "here", "cloud"):
            raise BadInput(f"--controller takes here or cloud, not {self.place!r}")
        if self.lifetime is None:
            return
        if not self.is_cloud:
            raise BadInput("--controller-lifetime is for --controller cloud", hint="add it")
        if not _LIFETIME_RANGE[0] <= self.lifetime <= _LIFETIME_RANGE[1]:
            raise BadInput("--controller-lifetime takes 30s to 120d, as Google does", hint="the default is 7d")

    @property
    def is_cloud(self) -> bool:
        return self.place == "cloud"


def wind_down_time(created: float, ends_at: float) -> float:
    """When a controller stops taking steps, so that it can withdraw its requests before Google deletes it."""
    return ends_at - min(_WIND_DOWN_SECONDS, (ends_at - created) / 5)


@dataclass(frozen=True)
class Assignment:
    name: str
    work: Work
    zone: str
    settings: dict[str, Any]  # These keys of tpuvm.yaml are what the controller needs outside any one job.
    wind_down_at: float
    build: str

    def to_stored(self) -> dict[str, Any]:
        return {
            "format": 1,
            "name": self.name,
            "work": self.work.value,
            "zone": self.zone,
            "settings": self.settings,
            "wind_down_at": self.wind_down_at,
            "build": self.build,
        }

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> "Assignment":
        return cls(
            name=stored["name"],
            work=Work(stored["work"]),
            zone=stored["zone"],
            settings=stored["settings"],
            wind_down_at=stored["wind_down_at"],
            build=stored["build"],
        )
