"""Delete a slice or a request from any state, and know that it is gone."""

import time
from functools import partial

from provision.cloud.failures import OUTAGES, CloudError, Kind
from provision.context.target import Target
from provision.errors import TpuvmError
from provision.polling import polls
from provision.slices import lookup, outages
from provision.slices.lookup import Group

_SECONDS = 3 * 3600  # A request can stay in PROVISIONING for two hours, and refuses deletion meanwhile.
_MOST_FAILURES = 8
_UNDELETABLE = ("CREATING", "PROVISIONING", "SUSPENDING", "DELETING")


def remove(target: Target, doomed: Group) -> None:
    deadline = time.monotonic() + _SECONDS
    failures = 0
    for _ in polls(_SECONDS):
        left = outages.retry(target, partial(_remains, target, doomed), seconds=deadline - time.monotonic())
        if not left:
            return
        group = left[0]
        state = group.request.state if group.request else group.state
        if group.request and state in _UNDELETABLE and state != "DELETING":
            target.events.status(group.name, f"{state}, which Google cannot cancel")
            continue
        target.events.status(group.name, "deleting")
        if state == "DELETING":
            continue
        try:
            if group.request:
                target.cloud.tpu.withdraw(group.request)
            else:
                target.cloud.tpu.delete(group.first)
        except CloudError as error:
            if error.kind in OUTAGES:
                if error.kind is not Kind.BUSY:
                    outages.warn(target, error)
                continue
            failures += 1
            if failures > _MOST_FAILURES or error.kind not in (Kind.NOT_FOUND, Kind.INTERNAL, Kind.EXISTS):
                raise
    raise TpuvmError(f"{target.title} is still {state} after {_SECONDS // 3600} h")


def _remains(target: Target, doomed: Group) -> list[Group]:
    inventory = target.cloud.tpu.inventory(doomed.zone)
    if doomed.zone in inventory.unreachable:
        raise lookup.unlisted(target, [doomed.zone])
    return [group for group in lookup.groups_in(inventory) if is_part(group, doomed)]


def is_part(group: Group, doomed: Group) -> bool:
    """False for a slice of the same name that someone has made since."""
    if group.zone != doomed.zone:
        return False
    if group.request:
        if doomed.request is None:
            return False
        return (group.request.name, group.request.created) == (doomed.request.name, doomed.request.created)
    # A failed multislice can leave live slices behind its request.
    if group.name not in {one.name for one in (*doomed.slices, *doomed.asked_for)}:
        return False
    if doomed.request:
        return group.first.request == doomed.request.name
    return group.first.id == doomed.first.id
