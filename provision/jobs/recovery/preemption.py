"""Tell a slice that Google took from one that somebody meant to end."""

from dataclasses import dataclass
from enum import Enum, auto

from provision.slices.lookup import Group

_ON_PURPOSE = ("STOPPING", "STOPPED", "DELETING")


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
    """What the slice's state alone suggests. Google says that it leaves what it preempts listed as PREEMPTED."""
    if group is None or (group.request and group.request.ended_by_user):
        return Loss(LossReason.ENDED_ON_PURPOSE)
    taken = group.request is not None and group.request.state in ("SUSPENDING", "SUSPENDED", "FAILED")
    if group.state in _ON_PURPOSE and not taken:
        return Loss(LossReason.ENDED_ON_PURPOSE, group.state)
    if group.state != "READY" or any(one.in_maintenance for one in group.slices):
        return Loss(LossReason.PREEMPTED, group.state)
    return None


def nobody_ended_it(verbs: list[str]) -> bool:
    """Whether a node's operations, oldest first, prove that no call stopped or deleted it.

    Only a list that reaches back to the node's creation proves that. A verb that we do not know proves nothing.
    """
    for verb in reversed(verbs):
        if verb != "update":
            return verb == "create"
    return False
