"""Note what each look at a slice shows, so that `cost` knows its hours after it is gone."""

from datetime import datetime

from provision.cloud.client import Cloud
from provision.cloud.group import Group
from provision.cloud.states import IN_QUEUE, State
from provision.slices import numbering
from provision.slices.deadlines import Deadlines
from provision.state import usage
from provision.state.usage import Mark, Usage

_RUNNING = (State.READY, State.REPAIRING, State.UNKNOWN)


def describe(cloud: Cloud, group: Group) -> Usage:
    deadlines = Deadlines.anchored(group.first)
    google_deadline = group.ends_at.timestamp() if group.ends_at else None
    return Usage(
        name=group.name,
        id=group.first.id,
        project=cloud.project,
        zone=group.zone,
        local=cloud.config.local,
        owner=group.owner,
        type=group.first.type,
        tier=group.first.tier,
        hourly_price=group.hourly_price,
        created=(group.first.created or group.created).timestamp(),
        deadline=min(filter(None, (deadlines.end, google_deadline)), default=None),
        idle_timeout=deadlines.idle_timeout,
        machine=min(numbering.machines(group.first), default=""),
    )


def mark_of(group: Group) -> Mark | None:
    """None while there is nothing to tell. Unless it was queued, a slice counts from its creation, as in `status`."""
    if not group.slices or group.state in IN_QUEUE or (group.state is State.CREATING and group.request is None):
        return None
    return Mark.SEEN if any(one.state in _RUNNING or one.has_running_vms for one in group.slices) else Mark.OFF


def note(cloud: Cloud, group: Group, now: datetime) -> None:
    if mark := mark_of(group):
        usage.note(describe(cloud, group), mark, now.timestamp())


def note_gone(cloud: Cloud, group: Group, now: datetime) -> None:
    if group.slices:
        usage.note(describe(cloud, group), Mark.OFF, now.timestamp())
