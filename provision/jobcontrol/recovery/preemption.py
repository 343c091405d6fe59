"""Tell a slice that Google took from one that somebody meant to end."""

from dataclasses import dataclass
from enum import Enum, auto

from provision.cloud.group import Group
from provision.cloud.states import EndReason


class LossReason(Enum):
    WORKER_LOST = auto()  # The slice is ready, but a worker restarted or lost its disk.
    PREEMPTED = auto()  # Google took the slice, or is repairing or maintaining it.
    ENDED_ON_PURPOSE = auto()


@dataclass(frozen=True)
class Loss:
    reason: LossReason
    shown_state: str | None = None  # This is for messages alone. A slice that is gone has none.

    @property
    def on_purpose(self) -> bool:
        return self.reason is LossReason.ENDED_ON_PURPOSE

    def describe(self, title: str) -> str:
        if self.reason is LossReason.WORKER_LOST:
            return "a worker was lost"
        if self.reason is LossReason.PREEMPTED:
            return f"{title} is {self.shown_state or 'gone'}"
        how = f"is {self.shown_state}" if self.shown_state else "was deleted"
        return f"{title} {how}, by somebody or by a deadline"


def apparent_loss(group: Group | None) -> Loss | None:
    """What the slice's state alone suggests."""
    if group is None or (group.request and group.request.end_reason is EndReason.BY_USER):
        return Loss(LossReason.ENDED_ON_PURPOSE)
    if group.end_reason is EndReason.BY_USER or any(one.end_reason is EndReason.EXPIRED for one in group.slices):
        return Loss(LossReason.ENDED_ON_PURPOSE, group.shown_state)
    if not group.ready or any(one.in_maintenance for one in group.slices):
        return Loss(LossReason.PREEMPTED, group.shown_state)
    return None
