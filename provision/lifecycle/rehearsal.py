"""`up --dry-run`: the changes that `up` would make."""

from provision.lifecycle import plan
from provision.lifecycle.furnishing import planned_changes
from provision.lifecycle.identity import Identity, owner_of
from provision.lifecycle.networking import needs_of
from provision.lifecycle.plan import Step
from provision.lifecycle.preparation import Outcome, Preparation
from provision.lifecycle.working import Seen


def rehearse(ready: Preparation) -> Outcome:
    target, group, wanted = ready.target, ready.group, ready.wanted
    changes, step = ready.early_changes(), plan.next_step(group)
    seen: Seen = {index: {} for index in range(wanted.accelerator.workers * wanted.spec.slices)}
    if group is None or not plan.will_last(group):
        zones = [order.zone for order, _ in ready.prepared]
        changes += [f"delete {group.name}, which is {group.state}"] if group else []
        changes += [wanted.describe(zones), *ready.firewall.plan(ready.prepared[0][1]).changes()]
        return Outcome(
            ready.intent, zones[0], None, changes + planned_changes(ready.intent, ready.intent.blueprint, seen)
        )
    changes += {Step.START: [f"start {group.name}"], Step.WAIT: [f"wait, as it is {group.state}"]}.get(step, [])
    identity = Identity(target.cloud.project, group.zone, group.name, owner_of(target))
    for one in group.slices:
        amendments = plan.amendments(wanted, identity, group, one, not ready.login.through_os_login)
        changes += [words for words, _ in amendments.values()]
    changes += ready.firewall.plan(needs_of(target, group)).changes()
    if changes in ([], ["write tpuvm.lock"]):
        seen = ready.reach(group, patience=10)[1]
    return Outcome(
        ready.intent, group.zone, group, changes + planned_changes(ready.intent, ready.intent.for_group(group), seen)
    )
