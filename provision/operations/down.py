"""`down`: end the bill, and leave nothing of ours behind."""

import dataclasses
from collections.abc import Callable
from typing import TypeVar

from provision.cloud.failures import OUTAGES, PASSING, CloudError, Kind
from provision.cloud.group import Group
from provision.cloud.model import Rule
from provision.context.target import Target
from provision.errors import Interrupted, TpuvmError
from provision.slices import cost, delete, lookup, outages
from provision.slices.cleanup import RULE_SECONDS, DeletionPlan, NotAllDeleted, delete_all
from provision.slices.firewall import our_rules, without_a_slice
from provision.ssh.fleet import disconnect
from provision.state import locks, recoveries
from provision.workers import occupancy

T = TypeVar("T")
_FIRST_LOOK_SECONDS = 120
_LOOK_SECONDS = 3600


def down(target: Target, shared: bool, approve: Callable[[DeletionPlan], None]) -> DeletionPlan:
    """Returns only once the API says that it is all gone. `approve` raises to cancel, and then nothing has changed."""
    name = target.spec.name
    # Nothing is under way yet, so a missing login is reported at once.
    approved, _ = _survey(target, shared, seconds=_FIRST_LOOK_SECONDS, kinds=PASSING)
    if not target.displaced:  # Otherwise these belong to the name's slice in another project.
        approved = dataclasses.replace(approved, recovery=recoveries.pending(name), holder=locks.holder(name))
        if any(group.ready for group in approved.groups):
            approved = dataclasses.replace(approved, running=occupancy.running_work(target))
    if approved.running:
        target.events.warning("\n  - ".join([f"Still running on {target.title}:", *approved.running]))
    if approved.describe() or approved.holder:
        approve(approved)
    if approved.recovery and locks.holder(name):
        recoveries.call_off(name)  # Its watcher is getting a new slice, and would only try again.
    with locks.taking_over(name, "down", target.events, cancel=not target.displaced) as exclusive:
        try:
            # The question may have stood for hours, and a cancelled `up` may have got further.
            plan, unlisted = _survey(target, shared)
            if not (approved.holder or approved.recovery) and _has_another_slice(plan, approved):
                approve(plan)
            _delete(target, plan)
            if not exclusive:
                _delete(target, _survey(target, shared)[0])
            if unlisted:
                plan = dataclasses.replace(plan, rules=_delete_unlisted_rules(target, plan, shared))
        except KeyboardInterrupt:
            _cancel_recovery(target)
            left, _ = cost.what_is_left(target.cloud, target.ref)
            raise Interrupted("interrupted", left=left, hint=f"`tpuvm down {name}` finishes the job") from None
    return dataclasses.replace(plan, recovery=approved.recovery, running=approved.running, holder=approved.holder)


def _survey(
    target: Target, shared: bool, *, seconds: float = _LOOK_SECONDS, kinds: tuple[Kind, ...] = OUTAGES
) -> tuple[DeletionPlan, bool]:
    """What is there to delete, and whether the firewall rules could not be listed."""
    group = _retry(target, lambda: lookup.find(target.cloud, target.ref), seconds=seconds, kinds=kinds)
    if group:
        lookup.claim(target.ref, target.owner, group, "down", shared=shared)
    found = [group] if group else []
    try:
        return DeletionPlan(found, _rules_of_name(target, found, shared)), False
    except CloudError:
        return DeletionPlan(found, []), True  # That is no reason to keep the bill running.


def _retry(target: Target, call: Callable[[], T], *, seconds: float, kinds: tuple[Kind, ...] = OUTAGES) -> T:
    return outages.retry(call, target.events, target.clock, seconds=seconds, kinds=kinds)


def _rules_of_name(target: Target, found: list[Group], shared: bool) -> list[Rule]:
    """With those left in other zones by earlier slices of this name, unless a slice there still needs them."""
    networks = [target.spec.network, *(group.first.network for group in found)]
    ours, hidden = our_rules(target.cloud, networks)
    if hidden:
        target.events.warning(f"You may not list the firewall rules of {', '.join(hidden)}; any of ours there remain.")
    here, elsewhere = [], []
    for rule, whose in ours:
        if whose.name != target.name:
            continue
        if any(whose.zone == group.zone for group in found):
            here.append(rule)
        elif whose.owner == target.owner or (shared and target.named):
            elsewhere.append((rule, whose))
    return here + without_a_slice(target.cloud, elsewhere)


def _has_another_slice(plan: DeletionPlan, approved: DeletionPlan) -> bool:
    return any(not any(delete.is_part(group, known) for known in approved.groups) for group in plan.groups)


def _delete(target: Target, plan: DeletionPlan) -> None:
    """A job keeps its recovery for as long as it keeps its slice."""
    try:
        if plan.describe():
            with target.events.phase("Delete"):
                delete_all(target.cloud, plan, target.events, target.clock)
    except NotAllDeleted as error:
        if not error.slice_remains:
            _forget_slice(target)
        raise
    _forget_slice(target)


def _delete_unlisted_rules(target: Target, plan: DeletionPlan, shared: bool) -> list[Rule]:
    try:
        rules = _retry(target, lambda: _rules_of_name(target, plan.groups, shared), seconds=RULE_SECONDS)
    except CloudError as error:
        message = f"the slice is gone, but firewall rules of ours may remain. {error.message}"
        raise TpuvmError(message, hint=f"tpuvm down {target.name}") from error
    _delete(target, DeletionPlan([], rules))
    return rules


def _forget_slice(target: Target) -> None:
    _cancel_recovery(target)
    if not target.displaced:
        disconnect(target.name)


def _cancel_recovery(target: Target) -> None:
    if not target.displaced:
        recoveries.call_off(target.name)
