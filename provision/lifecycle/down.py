"""`down`: end the bill, and leave nothing of ours behind."""

from collections.abc import Callable

from provision.cloud.failures import CloudError
from provision.cloud.model import Rule
from provision.errors import Interrupted, TpuvmError
from provision.lifecycle import billing, groups
from provision.lifecycle.disposal import Doomed, dispose
from provision.lifecycle.groups import Group
from provision.lifecycle.identity import owner_of
from provision.lifecycle.networking import our_rules, without_a_slice
from provision.lifecycle.target import Target
from provision.ssh.fleet import disconnect
from provision.state import locks, recoveries


def _rules_of_name(target: Target, group: Group | None, shared: bool) -> tuple[list[Rule], CloudError | None]:
    """With those left in other zones by earlier slices of this name, unless a namesake there still needs them."""
    try:
        ours, hidden = our_rules(target, [group.first.network] if group else [])
    except CloudError as error:
        return [], error  # no reason to keep the bill running
    if hidden:
        target.events.warning(f"You may not list the firewall rules of {', '.join(hidden)}; any of ours there remain.")
    named = [(rule, whose) for rule, whose in ours if whose.name == target.name]
    here = [rule for rule, whose in named if group and whose.zone == group.zone]
    others = [(r, w) for r, w in named if r not in here and (w.owner == owner_of(target) or (shared and target.named))]
    return here + without_a_slice(target, others), None


def down(target: Target, shared: bool, approve: Callable[[Doomed], None]) -> Doomed:
    """Returns only once the API says that it is all gone. `approve` raises to call it off."""
    if not target.displaced and (job := recoveries.pending(target.spec.name)):
        approve(Doomed([], [], job))  # before the lock, which a watcher holds while it hunts for a slice
        recoveries.call_off(target.name)
    with locks.holding(target.spec.name, "down", target.events):
        group = groups.find(target)
        if group:
            groups.claim(target, group, "down", shared)
        rules, unlisted = _rules_of_name(target, group, shared)
        doomed = Doomed([group] if group else [], rules)
        if doomed.words():
            approve(doomed)
        if not target.displaced:
            disconnect(target.name)
        try:
            if doomed.words():
                with target.events.phase("Delete"):
                    dispose(target, doomed)
        except KeyboardInterrupt:
            left, _ = billing.what_is_left(target)
            raise Interrupted("interrupted", left=left, hint=f"`tpuvm down {target.name}` finishes the job") from None
        if unlisted:
            message = f"the slice is gone, but firewall rules of ours may remain. {unlisted.message}"
            raise TpuvmError(message, hint=f"tpuvm down {target.name}")
    return doomed
