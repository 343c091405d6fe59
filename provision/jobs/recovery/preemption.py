"""Tell a slice that Google took from one that somebody meant to end."""

from provision.slices.lookup import Group

_ON_PURPOSE = ("STOPPING", "STOPPED", "DELETING")


def ended_on_purpose(group: Group | None) -> str | None:
    """How, if it looks so. Google says that it leaves what it preempts listed as PREEMPTED."""
    if group is None:
        return "was deleted"
    if group.request and group.request.ended_by_user:
        return "was deleted"
    taken = group.request is not None and group.request.state in ("SUSPENDING", "SUSPENDED", "FAILED")
    return f"is {group.state}" if group.state in _ON_PURPOSE and not taken else None


def nobody_ended_it(verbs: list[str]) -> bool:
    """Whether a node's operations, oldest first, prove that no call stopped or deleted it.

    Only a list that reaches back to the node's creation proves that. A verb that we do not know proves nothing.
    """
    for verb in reversed(verbs):
        if verb != "update":
            return verb == "create"
    return False


def is_disturbed(group: Group | None) -> bool:
    return group is None or group.state != "READY" or any(one.in_maintenance for one in group.slices)
