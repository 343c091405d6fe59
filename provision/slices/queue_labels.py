"""How the slices of a queue of jobs are marked, so that a queue and `up` never take each other's."""

from collections.abc import Mapping

from provision.cloud.group import Group
from provision.context.ref import SliceRef
from provision.errors import BadInput

NAME_LABEL = "tpuvm-queue"
ID_LABEL = "tpuvm-queue-id"  # Two machines can each have a queue of one name.


def queue_of(group: Group) -> str | None:
    return group.first.labels.get(NAME_LABEL) if group.managed else None


def require_same_queue(ref: SliceRef, wanted_labels: Mapping[str, str], group: Group) -> None:
    if group.first.labels.get(ID_LABEL) == wanted_labels.get(ID_LABEL):
        return
    if queue := queue_of(group):
        raise BadInput(
            f"{ref.title} belongs to the queue {queue!r}, whose jobs must not be changed",
            hint=f"use another name; `tpuvm down {queue}` ends that queue",
        )
    raise BadInput(f"{ref.title} was not made by this queue, so it is left alone")
