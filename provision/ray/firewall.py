"""Firewall rules that let the slices of a cluster reach one another, and nobody else reach them."""

from provision.cloud.group import Group
from provision.cloud.model import Rule, Traffic
from provision.context.target import Target
from provision.slices.firewall import Firewall, if_permitted, needs_of
from provision.slices.firewall_plan import RulePlan
from provision.slices.labels import Identity

_PURPOSE = "ray"


def link(slices: list[tuple[Target, Group]]) -> None:
    """Each rule is named for the slice that it protects, so `down` takes it away too."""
    identities: list[Identity] = [
        needs_of(target.cloud.project, target.spec, target.owner, group).identity for target, group in slices
    ]
    for (target, group), identity in zip(slices, identities, strict=True) if len(slices) > 1 else ():
        rule = Rule(
            name=identity.rule_name(_PURPOSE),
            network=group.first.network,
            allows=True,
            traffic=(Traffic("tcp"),),  # Ray picks most of its ports as it goes
            source_tags=tuple(other.tag for other in identities if other is not identity),
            target_tags=(identity.tag,),
            description=identity.description,
        )
        Firewall(target.cloud, target.ref, target.events).apply(RulePlan(put=[rule]))


def unlink(target: Target, group: Group) -> None:
    name = needs_of(target.cloud.project, target.spec, target.owner, group).identity.rule_name(_PURPOSE)
    if_permitted(None, target.cloud.compute.delete_rule, group.first.network.split("/")[1], name)
