"""Read a network's rules, add those that a slice needs, and take ours away again."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import TypeVar

from provision.cloud.client import Cloud
from provision.cloud.failures import OUTAGES, CloudError, Kind
from provision.cloud.firewall import EVERYWHERE
from provision.cloud.group import Group, groups_in
from provision.cloud.model import Rule, network_path
from provision.context.ref import SliceRef
from provision.errors import BadInput, TpuvmError
from provision.events import Events
from provision.slices import unseen
from provision.slices.firewall_plan import Needs, RulePlan, blockers, gcloud_command, plan_rules
from provision.slices.labels import Identity
from provision.spec.model import Spec

T = TypeVar("T")
U = TypeVar("U")
_SHUT_OUT = (Kind.FORBIDDEN, Kind.API_DISABLED)


def if_permitted(otherwise: U, read: Callable[..., T], *arguments: object) -> T | U:
    """Many who may use TPUs may not look at the rest of Compute Engine."""
    try:
        return read(*arguments)
    except CloudError as error:
        if error.kind in _SHUT_OUT:
            return otherwise
        raise


def needs_of(project: str, spec: Spec, owner: str, group: Group) -> Needs:
    identity = Identity(project, group.zone, group.name, group.owner or owner)
    return Needs(
        identity=identity,
        network=group.first.network,
        tags=frozenset([*group.first.tags, group.first.service_account, identity.tag]),
        addresses=tuple(worker.internal_ip for worker in group.workers),
        is_pod=len(group.workers) > 1,
        ssh_sources=tuple(spec.ssh_sources),
        through_iap=spec.tunnel_through_iap,
    )


class Firewall:
    def __init__(self, cloud: Cloud, ref: SliceRef, events: Events, *, may_outrank: bool = False) -> None:
        self._cloud = cloud
        self._ref = ref
        self._events = events
        self._may_outrank = may_outrank
        self._warned = False

    def _rules(self, network: str) -> list[Rule] | None:
        try:
            return self._cloud.compute.rules(network.split("/")[1])
        except CloudError as error:
            if error.kind in OUTAGES:
                raise  # Going on would leave out the rules that the slice needs.
            if not self._warned:
                self._warned = True
                self._events.warning(
                    "The firewall rules cannot be listed, so SSH and traffic between workers are taken to be allowed. "
                    + error.message
                )
            return None

    def plan(self, needs: Needs, *, tidy: bool = False) -> RulePlan:
        """With `tidy`, this includes the rules that an earlier slice of this name left in another zone."""
        rules = self._rules(needs.network)
        if rules is None:
            return RulePlan()
        plan = plan_rules(dataclasses.replace(needs, controller=self._cloud.config.controller_address), rules)
        if tidy:
            marked = [(rule, whose) for rule in rules if (whose := Identity.of_rule(rule))]
            ours = needs.identity
            elsewhere = [(r, w) for r, w in marked if w != ours and dataclasses.replace(w, zone=ours.zone) == ours]
            plan.remove += without_a_slice(self._cloud, elsewhere)
        return plan

    def approve(self, plan: RulePlan) -> None:
        """Someone wrote each deny rule on purpose, so ours outranks one only with consent."""
        names = ", ".join(f"{rule.name} (priority {rule.priority})" for rule in plan.outranked)
        blocked = f"the firewall rule {names} denies traffic that {self._ref.title} needs"
        if any(rule.priority == 0 for rule in plan.outranked):
            raise BadInput(f"{blocked}, and nothing outranks it", hint="ask its owner, or choose another --network")
        if plan.outranked and not self._may_outrank:
            if not self._events.confirm(f"T{blocked[1:]}. Outrank it, for this slice only?"):
                raise BadInput(blocked, hint="add --yes to outrank it for this slice only, or choose another --network")
            self._may_outrank = True

    def apply(self, plan: RulePlan) -> list[str]:
        """The changes made. Without permission to write rules, says what to ask an administrator for."""
        events, compute = self._events, self._cloud.compute
        self.approve(plan)
        for rule in plan.outranked:
            events.warning(f"For this slice only, our rule outranks the deny rule {rule.name}.")
        try:
            for rule in plan.remove:
                compute.delete_rule(rule.project, rule.name)
            for rule in plan.put:
                events.status(rule.name, "adding")
                compute.put_rule(rule)
                if rule.allows and rule.source_ranges == (EVERYWHERE,):
                    events.notice(
                        "SSH to this slice is open from everywhere (keys only). Set ssh_sources to narrow it."
                    )
        except CloudError as error:
            if error.kind not in _SHUT_OUT:
                raise
            commands = "".join(f"\n  {gcloud_command(rule)}" for rule in plan.put)
            events.warning(
                f"You may not change firewall rules. If the slice needs them, an administrator can:{commands}"
            )
            return []
        return plan.changes()

    def explain_silence(self, needs: Needs, *, through_jump_host: bool) -> TpuvmError | None:
        """The error to give if the rules explain why SSH is silent."""
        rules = [rule for rule in self._rules(needs.network) or [] if rule.network == needs.network]
        if self._warned:
            return None
        for purpose in needs.flows():
            through_first = needs.through_iap or through_jump_host
            if (purpose != "internal" or through_first) and (firm := blockers(needs, purpose, rules)) is not None:
                why = f"the rule {firm[0].name} denies it" if firm else "no firewall rule admits it"
                commands = "".join(f"\n  {gcloud_command(rule)}" for rule in plan_rules(needs, rules).put)
                name = needs.identity.name
                return TpuvmError(
                    f"SSH cannot reach {self._ref.title} on the network {needs.network.rpartition('/')[2]}: {why}",
                    hint=f"`tpuvm up {name}` adds the rule if you may; else an administrator can:{commands}",
                )
        return None


def without_a_slice(cloud: Cloud, marked: list[tuple[Rule, Identity]], ref: SliceRef | None = None) -> list[Rule]:
    """Return those of these rules whose slice is known to be gone. `ref` is their slice's, if they have only one."""
    if not marked:
        return []
    inventory = cloud.inventory()
    if hidden := unseen.hidden(inventory):
        # Any rule may serve a slice that cannot be seen, unless a binding says that its slice was on the other API.
        known_zone = ref.bound_zone if ref and ref.bound_backend not in hidden else None
        marked = [(rule, whose) for rule, whose in marked if whose.zone == known_zone]
    places = {(group.name, group.zone) for group in groups_in(inventory)}
    return [rule for rule, w in marked if (w.name, w.zone) not in places and w.zone not in inventory.unreachable]


def our_rules(cloud: Cloud, networks: Iterable[str]) -> tuple[list[tuple[Rule, Identity]], list[str]]:
    """Our rules for slices of this project, in it and in its Shared VPC hosts; and the projects we may not list."""
    project = cloud.project
    hosts = {project, *(network_path(network, project).split("/")[1] for network in networks)}
    listed = {host: if_permitted(None, cloud.compute.rules, host) for host in sorted(hosts)}
    marked = [(rule, Identity.of_rule(rule)) for rules in listed.values() for rule in rules or []]
    ours = [(rule, whose) for rule, whose in marked if whose and whose.project == project]
    return ours, [host for host, rules in listed.items() if rules is None]
