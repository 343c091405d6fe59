"""Firewall rules that let the slices of a cluster reach one another, and nobody else reach them."""

from provision.cloud.group import Group
from provision.cloud.model import Rule, Traffic
from provision.context.context import Context
from provision.slices.firewall import Firewall, if_permitted, needs_of
from provision.slices.firewall_plan import RulePlan
from provision.slices.labels import Identity

_PURPOSE = "ray"


def link(slices: list[tuple[Context, Group]]) -> None:
    """Each rule is named for the slice that it protects, so `down` takes it away too."""
    identities: list[Identity] = [
        needs_of(ctx.cloud.project, ctx.spec, ctx.owner, group).identity for ctx, group in slices
    ]
    for (ctx, group), identity in zip(slices, identities, strict=True) if len(slices) > 1 else ():
        rule = Rule(
            name=identity.rule_name(_PURPOSE),
            network=group.first.network,
            allows=True,
            traffic=(Traffic("tcp"),),  # Ray picks most of its ports as it goes.
            source_tags=tuple(other.tag for other in identities if other is not identity),
            target_tags=(identity.tag,),
            description=identity.description,
        )
        Firewall(ctx.cloud, ctx.ref, ctx.events).apply(RulePlan(put=[rule]))


def unlink(ctx: Context, group: Group) -> None:
    name = needs_of(ctx.cloud.project, ctx.spec, ctx.owner, group).identity.rule_name(_PURPOSE)
    if_permitted(None, ctx.cloud.compute.delete_rule, group.first.network.split("/")[1], name)
