"""`gc`: what is ours and of no more use."""

from datetime import UTC, datetime, timedelta

from provision.context.target import Target
from provision.slices import lookup
from provision.slices.cleanup import DeletionPlan, dispose
from provision.slices.firewall import our_rules, without_a_slice
from provision.slices.labels import owner_of

_ORPHAN_AGE = timedelta(hours=1)


def garbage(target: Target, shared: bool) -> DeletionPlan:
    """Our dead slices and requests with their rules, and rules that have had no slice for over an hour."""
    inventory, me = target.cloud.tpu.inventory(), owner_of(target)
    if inventory.unreachable:
        target.events.warning(f"Google cannot list {', '.join(inventory.unreachable)} just now; they are left alone.")
    everything = lookup.recognised(target, inventory)
    dead = [group for group in everything if group.dead and group.managed and (shared or group.owner == me)]
    collected = {(g.name, g.zone) for g in dead} - {(g.name, g.zone) for g in everything if g not in dead}
    ours, _ = our_rules(target, [group.first.network for group in everything if group.managed])
    long_ago = datetime.now(UTC) - _ORPHAN_AGE  # a younger one may belong to an `up` that is between two tries
    old = [(r, whose) for r, whose in ours if (shared or whose.owner == me) and r.created and r.created < long_ago]
    orphans = without_a_slice(target, old)
    return DeletionPlan(dead, [rule for rule, whose in ours if (whose.name, whose.zone) in collected] + orphans)


def collect(target: Target, doomed: DeletionPlan) -> None:
    with target.events.phase("Delete"):
        dispose(target, doomed)
