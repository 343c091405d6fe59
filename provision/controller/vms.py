"""Find a name's controller, note its hours, and delete it with its firewall rules."""

import contextlib
import dataclasses
from typing import TYPE_CHECKING

from provision.cloud.states import State
from provision.context.context import Context
from provision.controller.model import Work
from provision.errors import TpuvmError
from provision.ssh import routes
from provision.ssh.fleet import disconnect
from provision.state import bindings, usage

if TYPE_CHECKING:
    from provision.cloud.gce.controller_vms import ControllerVm, ControllerVms
    from provision.cloud.model import Rule


def api(ctx: Context) -> "ControllerVms":
    from provision.cloud.gce.controller_vms import ControllerVms

    return ControllerVms(ctx.cloud.gce, ctx.cloud.project)


def route_name(name: str) -> str:
    return f"{name}_controller"  # No slice's name has an underscore.


def is_expected(ctx: Context) -> bool:
    """Whether this machine has talked to a controller of that name, and has not since seen it gone."""
    return not ctx.displaced and routes.load(route_name(ctx.name)) is not None


def listed(ctx: Context, name: str | None = None) -> "tuple[list[ControllerVm], list[str]]":
    """Everybody's, and the zones that did not answer. Who may not use Compute Engine is taken to have none."""
    from provision.slices.firewall import if_permitted

    nothing: tuple[list[ControllerVm], list[str]] = ([], [])
    return if_permitted(nothing, api(ctx).find, name)


def find(ctx: Context) -> "ControllerVm | None":
    """The name's controller, whoever owns it."""
    from provision.slices.lookup import unlisted

    found, silent = listed(ctx, ctx.name)
    if found:
        return found[0]
    if not ctx.displaced and (route := routes.load(route_name(ctx.name))):
        if route.place.rpartition("/")[2] in silent:
            raise unlisted(ctx.ref, silent)
        disconnect(route_name(ctx.name))
    return None


def find_own(ctx: Context) -> "ControllerVm | None":
    """For commands that work without a controller too: a failure to look counts only where one is expected."""
    if ctx.cloud_config.controller_address:
        return None
    try:
        vm = find(ctx)
    except TpuvmError:
        if is_expected(ctx):
            raise
        return None
    return vm if vm and vm.owner == ctx.owner else None


def remember(ctx: Context, vm: "ControllerVm") -> None:
    """Let a machine that had only the name read the record once the VM is gone."""
    if bindings.load(vm.serves) is None and (outputs := vm.purpose.get("outputs")):
        binding = bindings.Binding(vm.serves, ctx.local, ctx.cloud.project, vm.zone)
        if vm.purpose.get("work") == Work.QUEUE:
            binding = bindings.with_queue_flags(binding, {"outputs": outputs})
        else:
            binding = dataclasses.replace(binding, flags={"outputs": outputs})
        bindings.save(binding)
        if vm.serves == ctx.name and not ctx.settings.is_snapshot:
            ctx.settings.binding = binding
            ctx.settings.load()


def note_hours(ctx: Context, vm: "ControllerVm", mark: usage.Mark) -> None:
    from provision.record import usage as published
    from provision.record.place import open_place

    usage.note(vm.usage(ctx.cloud.project, local=ctx.local), mark, ctx.clock.now().timestamp())
    with contextlib.suppress(TpuvmError):
        published.publish(open_place(context_of(ctx, vm)), vm.name, ctx.events)


def context_of(ctx: Context, vm: "ControllerVm") -> Context:
    """The context with the name and the `outputs` that the VM was made for."""
    spec = ctx.spec.replace(name=vm.serves, outputs=vm.purpose.get("outputs"))
    other = ctx.with_snapshot(spec, ctx.events)
    other.settings = dataclasses.replace(other.settings, name=vm.serves)
    other.cloud = ctx.cloud
    return other


def rules_of(ctx: Context, vm: "ControllerVm") -> "list[Rule]":
    """Those that admit SSH to it, and those that admit its SSH to slices."""
    from provision.slices.firewall import our_rules

    ours, _ = our_rules(ctx.cloud, [vm.network])
    return [
        rule
        for rule, whose in ours
        if (whose.name, whose.zone) == (vm.name, vm.zone)
        or (rule.name == whose.rule_name("controller") and rule.source_ranges == (f"{vm.internal_ip}/32",))
    ]


def remove(ctx: Context, vm: "ControllerVm") -> list[str]:
    """Delete it from outside, whether or not it answers. Returns what was deleted."""
    from provision.slices.cleanup import DeletionPlan, delete_all

    ctx.events.status(vm.name, "deleting")
    api(ctx).delete(vm)
    note_hours(ctx, vm, usage.Mark.OFF if vm.state is State.STOPPED else usage.Mark.STOP)
    if not ctx.displaced:
        disconnect(route_name(vm.serves))
    if api(ctx).get(vm.zone, vm.serves):
        return [vm.describe()]  # Its successor needs the same rules.
    plan = DeletionPlan([], rules_of(ctx, vm))
    delete_all(ctx.cloud, plan, ctx.events, ctx.clock)
    return [vm.describe(), *plan.describe()]
