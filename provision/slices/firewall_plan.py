"""Which firewall rules a slice still needs. Pure: the network's rules in, ours out."""

import dataclasses
import shlex
from dataclasses import dataclass, field

from provision.cloud.firewall import EVERYTHING, EVERYWHERE, SSH, Flow, spans, verdicts, within
from provision.cloud.model import Rule
from provision.slices.labels import Identity

IAP_RANGE = "35.235.240.0/20"
AUTO_SUBNETS = "10.128.0.0/9"  # Workers are taken to be here until their own subnet is known.
_USUAL_PRIORITY = 1000


@dataclass(frozen=True)
class Needs:
    identity: Identity
    network: str
    tags: frozenset[str]  # The workers' service account counts as one of them.
    addresses: tuple[str, ...]  # These are the workers' internal addresses or, before they exist, their subnet.
    is_pod: bool
    ssh_sources: tuple[str, ...] = ()  # With none, the caller could be anywhere.
    through_iap: bool = False
    controller: str | None = None  # This is the internal address of the VM that recovers the slice's jobs.

    def ssh_flow(self, sources: tuple[str, ...]) -> Flow:
        return Flow(SSH, sources, self.addresses, self.tags)

    def flows(self) -> dict[str, Flow]:
        """Return the flows, by the purpose of the rule that would admit each."""
        flows = {"iap": self.ssh_flow((IAP_RANGE,))} if self.through_iap else {}
        if self.ssh_sources or not self.through_iap:
            flows["ssh"] = self.ssh_flow(self.ssh_sources or (EVERYWHERE,))
        if self.controller:
            flows["controller"] = self.ssh_flow((f"{self.controller}/32",))
        if self.is_pod:
            flows["internal"] = Flow(EVERYTHING, self.addresses, self.addresses, self.tags, self.tags)
        return flows


@dataclass
class RulePlan:
    put: list[Rule] = field(default_factory=list)
    remove: list[Rule] = field(default_factory=list)
    outranked: list[Rule] = field(default_factory=list)  # These are others' deny rules that ours would have to beat.

    def changes(self) -> list[str]:
        added = [f"add the firewall rule {rule.name}" for rule in self.put]
        return added + [f"remove the firewall rule {rule.name}" for rule in self.remove]


def _our_rule(needs: Needs, purpose: str, flow: Flow, priority: int) -> Rule:
    internal = purpose == "internal"
    return Rule(
        name=needs.identity.rule_name(purpose),
        network=needs.network,
        allows=purpose != "deny",
        traffic=(dataclasses.replace(EVERYTHING[0], protocol="all"),) if internal else SSH,
        priority=max(priority, 0),
        source_ranges=() if internal else flow.sources,
        source_tags=(needs.identity.tag,) if internal else (),
        target_tags=(needs.identity.tag,),
        description=needs.identity.description,
    )


def _deny_other_sources(needs: Needs, others: list[Rule]) -> Rule | None:
    """Narrow sources mean nothing while another rule admits everyone, as the default network's does."""
    if not needs.ssh_sources:
        return None
    admitted = spans([*needs.ssh_sources, *([IAP_RANGE] if needs.through_iap else [])])
    # This rule is never made. It only marks where our ranges end.
    edges = _our_rule(needs, "ssh", needs.ssh_flow(needs.ssh_sources), 65536)
    wider = [
        verdict.rule.priority
        for verdict in verdicts([*others, edges], needs.ssh_flow((EVERYWHERE,)))
        if verdict.rule and verdict.allowed and not within(verdict.source, admitted)
    ]
    if not wider:
        return None
    return _our_rule(needs, "deny", needs.ssh_flow((EVERYWHERE,)), max(min(_USUAL_PRIORITY, *wider), 1))


def blockers(needs: Needs, purpose: str, rules: list[Rule]) -> list[Rule] | None:
    """None if the flow gets through; else the deny rules that a rule of the usual priority would lose to."""
    results = list(verdicts(rules, needs.flows()[purpose]))
    stopped = [verdict.rule for verdict in results if not verdict.allowed]
    firm = [rule for rule in stopped if rule and rule.priority <= _USUAL_PRIORITY]
    if purpose == "ssh" and not needs.ssh_sources and len(firm) < len(results):
        # An administrator has shut out some sources and not others. That stands; the caller is taken to be welcome.
        return [] if len(firm) < len(stopped) else None
    return list(dict.fromkeys(firm)) if stopped else None


def plan_rules(needs: Needs, rules: list[Rule]) -> RulePlan:
    mine = {r.name: r for r in rules if (whose := Identity.of_rule(r)) and whose.tag == needs.identity.tag}
    others = [rule for rule in rules if rule.network == needs.network and rule.name not in mine]
    deny_others = _deny_other_sources(needs, others)
    wanted = [deny_others] if deny_others else []
    plan = RulePlan()
    for purpose, flow in needs.flows().items():
        firm = blockers(needs, purpose, [*others, *([deny_others] if deny_others else [])])
        if firm is not None or needs.identity.rule_name(purpose) in mine:
            rule = _our_rule(needs, purpose, flow, min([_USUAL_PRIORITY, *(deny.priority - 1 for deny in firm or [])]))
            wanted.insert(0, rule)  # Allowing comes first, so that nobody is shut out in between.
            if mine.get(rule.name) != rule or any(deny.priority == 0 for deny in firm or []):
                plan.outranked += [deny for deny in firm or [] if deny != deny_others and deny not in plan.outranked]
    names = {rule.name for rule in wanted}
    plan.remove = [
        rule for rule in mine.values() if rule.network != needs.network or not (rule.allows or rule.name in names)
    ]
    plan.put = [rule for rule in wanted if mine.get(rule.name) != rule]
    return plan


def gcloud_command(rule: Rule) -> str:
    """What an administrator would type to make this rule."""
    traffic = [
        f"{t.protocol}:{ports}" if ports else t.protocol for t in rule.traffic for ports in t.port_ranges() or [""]
    ]
    options = {
        "project": rule.project,
        "network": rule.network.rpartition("/")[2],
        "action": "allow" if rule.allows else "deny",
        "rules": ",".join(traffic),
        "priority": str(rule.priority),
        "source-ranges": ",".join(rule.source_ranges),
        "source-tags": ",".join(rule.source_tags),
        "target-tags": ",".join(rule.target_tags),
        "description": rule.description,
    }
    flags = [f"--{name}={shlex.quote(value)}" for name, value in options.items() if value]
    return " ".join(["gcloud compute firewall-rules create", rule.name, *flags])
