"""Delete a slice or a request from any state, and know that it is gone."""

from provision.cloud.failures import PASSING, CloudError, Kind
from provision.errors import TpuvmError
from provision.lifecycle.groups import Group, groups_in
from provision.lifecycle.target import Target
from provision.waiting import polls

_SECONDS = 3 * 3600  # a request can stay in PROVISIONING for two hours, and refuses deletion meanwhile
_MOST_FAILURES = 8
_UNDELETABLE = ("CREATING", "PROVISIONING", "SUSPENDING", "DELETING")


def remove(target: Target, doomed: Group) -> None:
    tpu = target.cloud.tpu
    # A failed multislice can leave live slices behind its request.
    names = {one.name for one in (*doomed.slices, *(doomed.request.slices if doomed.request else []))}
    failures = 0
    for _ in polls(_SECONDS):
        left = [group for group in groups_in(tpu.inventory(doomed.zone)) if _is_part(group, doomed, names)]
        if not left:
            return
        group = left[0]
        state = group.request.state if group.request else group.state
        if state == "DELETING" or (group.request and state in _UNDELETABLE):
            target.events.status(
                group.name, "deleting" if state == "DELETING" else f"{state}, which Google cannot cancel"
            )
            continue
        target.events.status(group.name, "deleting")
        try:
            tpu.withdraw(group.request) if group.request else tpu.delete(group.first)
        except CloudError as error:
            failures += error.kind is not Kind.BUSY
            if failures > _MOST_FAILURES or error.kind not in (*PASSING, Kind.NOT_FOUND, Kind.INTERNAL, Kind.EXISTS):
                raise
    raise TpuvmError(f"{target.title} is still {state} after {_SECONDS // 3600} h")


def _is_part(group: Group, doomed: Group, names: set[str]) -> bool:
    """Not a namesake that someone has made since."""
    if group.request:
        same = doomed.request and (group.request.name, group.created) == (doomed.request.name, doomed.created)
        return bool(same)
    if doomed.request:
        return group.name in names and group.first.request == doomed.request.name
    return group.name in names and group.first.id == doomed.first.id
