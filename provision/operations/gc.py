"""`gc`: what is ours and of no more use."""

from datetime import timedelta

from provision.context.context import Context
from provision.slices import lookup, unseen
from provision.slices.cleanup import DeletionPlan, delete_all
from provision.slices.firewall import our_rules, without_a_slice
from provision.state import locks, recoveries

_ORPHAN_AGE = timedelta(hours=1)


def garbage(ctx: Context, *, shared: bool) -> DeletionPlan:
    """Our dead slices and requests with their rules, our leftovers, and rules with no slice for over an hour."""
    inventory, me = ctx.cloud.inventory(), ctx.owner
    if inventory.unreachable:
        ctx.events.warning(f"Google cannot list {', '.join(inventory.unreachable)} just now; they are left alone.")
    unseen.warn(ctx.events, inventory, "they are left alone, and so is any firewall rule that they may use")
    everything = lookup.recognised(ctx.cloud, inventory)
    dead = [group for group in everything if group.dead and group.managed and (shared or group.owner == me)]
    # Recovery would take the deletion for somebody's wish to end the job.
    for group in [group for group in dead if recoveries.pending(group.name)]:
        ctx.events.warning(
            f"'{group.name}' is left alone, as its job is to be recovered; `tpuvm down {group.name}` ends both."
        )
        dead.remove(group)
    dead_names = {(group.name, group.zone) for group in dead}
    kept_names = {(group.name, group.zone) for group in everything if group not in dead}
    networks = [ctx.spec.network, *(group.first.network for group in everything if group.managed)]
    ours, _ = our_rules(ctx.cloud, networks)
    rules_of_dead = [rule for rule, whose in ours if (whose.name, whose.zone) in dead_names - kept_names]
    # A younger rule may belong to an `up` that is between two tries.
    long_ago = ctx.clock.now() - _ORPHAN_AGE
    old = [
        (rule, whose)
        for rule, whose in ours
        if (shared or whose.owner == me) and rule.created and rule.created < long_ago
    ]
    # An `up` that is under way has yet to make its group of them.
    leftovers = [one for one in inventory.leftovers if (shared or one.owner == me) and not locks.holder(one.name)]
    return DeletionPlan(dead, rules_of_dead + without_a_slice(ctx.cloud, old), leftovers=leftovers)


def collect(ctx: Context, plan: DeletionPlan) -> None:
    with ctx.events.phase("Delete"):
        delete_all(ctx.cloud, plan, ctx.events, ctx.clock)
