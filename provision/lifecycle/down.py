"""`down` and `gc`: end the bill, and leave nothing of ours behind."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from provision.cloud.failures import CloudError
from provision.cloud.model import Rule
from provision.errors import Interrupted, TpuvmError
from provision.lifecycle import billing, groups, removal
from provision.lifecycle.groups import Group
from provision.lifecycle.identity import owner_of
from provision.lifecycle.networking import our_rules, without_a_slice
from provision.lifecycle.target import Target
from provision.ssh.fleet import disconnect
from provision.state import locks, recoveries

_ORPHAN_AGE = timedelta(hours=1)


@dataclass(frozen=True)
class Doomed:
    groups: list[Group]
    rules: list[Rule]
    recovery: str | None = None  # the job whose watcher is to give up

    def words(self) -> list[str]:
        kinds = [(group, "request" if group.request and not group.slices else "slice") for group in self.groups]
        slices = [f"the {kind} {g.name} in {g.zone} ({g.first.type}, {g.state})" for g, kind in kinds]
        slices += [f"the recovery of the job {self.recovery}"] if self.recovery else []
        return slices + [f"the firewall rule {rule.name}" for rule in self.rules]


def _delete(target: Target, doomed: Doomed) -> None:
    """Rules go first: a slice tells which Shared VPC host has its rules, and nothing else would once it is gone."""
    remaining = []
    for rule in sorted(doomed.rules, key=lambda rule: not rule.allows):
        target.events.status(rule.name, "deleting")
        try:
            target.cloud.compute.delete_rule(rule.project, rule.name)
        except TpuvmError as error:
            command = f"gcloud compute firewall-rules delete {rule.name} --project {rule.project}"
            remaining.append(f"the firewall rule {rule.name}. {error.message}\n    An administrator can: {command}")
    for group in doomed.groups:
        try:
            removal.remove(target, group)
        except TpuvmError as error:
            billed = ", which is billed" if group.billed else ""
            remaining.append(f"the slice {group.name} in {group.zone}{billed}. {error.message}")
    if remaining:
        raise TpuvmError("\n  - ".join(["not everything was deleted. There remains:", *remaining]), hint="try again")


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
                    _delete(target, doomed)
        except KeyboardInterrupt:
            left, _ = billing.what_is_left(target)
            raise Interrupted("interrupted", left=left, hint=f"`tpuvm down {target.name}` finishes the job") from None
        if unlisted:
            message = f"the slice is gone, but firewall rules of ours may remain. {unlisted.message}"
            raise TpuvmError(message, hint=f"tpuvm down {target.name}")
    return doomed


def garbage(target: Target, shared: bool) -> Doomed:
    """Our dead slices and requests with their rules, and rules that have had no slice for over an hour."""
    inventory, me = target.cloud.tpu.inventory(), owner_of(target)
    if inventory.unreachable:
        target.events.warning(f"Google cannot list {', '.join(inventory.unreachable)} just now; they are left alone.")
    everything = groups.groups_in(inventory)
    dead = [group for group in everything if group.dead and group.managed and (shared or group.owner == me)]
    collected = {(g.name, g.zone) for g in dead} - {(g.name, g.zone) for g in everything if g not in dead}
    ours, _ = our_rules(target, [group.first.network for group in everything if group.managed])
    long_ago = datetime.now(UTC) - _ORPHAN_AGE  # a younger one may belong to an `up` that is between two tries
    old = [(r, whose) for r, whose in ours if (shared or whose.owner == me) and r.created and r.created < long_ago]
    orphans = without_a_slice(target, old)
    return Doomed(dead, [rule for rule, whose in ours if (whose.name, whose.zone) in collected] + orphans)


def collect(target: Target, doomed: Doomed) -> None:
    with target.events.phase("Delete"):
        _delete(target, doomed)
