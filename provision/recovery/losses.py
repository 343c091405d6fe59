"""Tell a slice that Google took from one that somebody meant to end."""

from provision.lifecycle.groups import Group

_ON_PURPOSE = ("STOPPING", "STOPPED", "DELETING")


def ended_on_purpose(group: Group | None) -> str | None:
    """How, if it was. Google leaves what it preempts listed, so a slice that is gone was deleted."""
    if group is None:
        return "was deleted"
    if group.request and group.request.ended_by_user:
        return "was deleted"
    taken = group.request is not None and group.request.state in ("SUSPENDING", "SUSPENDED", "FAILED")
    return f"is {group.state}" if group.state in _ON_PURPOSE and not taken else None


def is_disturbed(group: Group) -> bool:
    return group.state != "READY" or any(one.in_maintenance for one in group.slices)
