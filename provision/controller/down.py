"""`down` for all that a name can have: a slice, a queue with its slices, and a controller."""

from collections.abc import Callable

from provision.cloud.failures import CloudError
from provision.cloud.gce.controller_vms import NAME_ENDING, ControllerVm
from provision.context.context import Context
from provision.controller import vms
from provision.controller.model import Work
from provision.controller.plans import PlanWithControllers
from provision.controller.queues import CloudQueue
from provision.errors import BadInput
from provision.operations import down as slices
from provision.scheduler import service
from provision.scheduler.teardown import end_queue
from provision.slices.cleanup import DeletionPlan

Approve = Callable[[DeletionPlan], None]
_ANSWER_SECONDS = 10


def down(ctx: Context, *, shared: bool, approve: Approve) -> list[DeletionPlan]:
    """A controller goes before the slices, which it would otherwise bring back."""
    plans = []
    if vm := _controller(ctx, shared=shared):
        if vm.purpose.get("work") != Work.QUEUE:
            return _end_recovery(ctx, vm, approve, shared=shared)
        plans.append(_end_queue(ctx, vm, approve))
    if queue := service.find(ctx):
        return [*plans, end_queue(ctx, queue, approve), slices.down(ctx, shared=shared, approve=approve)]
    return [*plans, slices.down(ctx, shared=shared, approve=approve), end_queue(ctx, None, approve)]


def _controller(ctx: Context, *, shared: bool) -> ControllerVm | None:
    ctx.check_name()
    try:
        vm = vms.find(ctx)
        namesakes = (
            [one for one in vms.listed(ctx)[0] if one.name == ctx.name] if ctx.name.endswith(NAME_ENDING) else []
        )
    except CloudError as error:
        if vms.is_expected(ctx):
            raise
        # That is no reason to keep a slice's bill running.
        ctx.events.warning(f"If {ctx.title} has a controller in the cloud, that stays for now. {error.message}")
        return None
    if namesakes:
        serves = namesakes[0].serves
        raise BadInput(f"{ctx.title} is the controller of {serves!r}", hint=f"`tpuvm down {serves}` ends both")
    if vm and vm.owner != ctx.owner and not (shared and ctx.named):
        raise BadInput(
            f"{vm.describe()} belongs to {vm.owner}, and you are {ctx.owner}",
            hint=f"if they agree: tpuvm down {ctx.typed} --shared",
        )
    return vm


def _end_queue(ctx: Context, vm: ControllerVm, approve: Approve) -> DeletionPlan:
    """The queue's slices are found by their owner, who with --shared is a colleague."""
    vms.remember(ctx, vm)
    theirs = ctx.with_snapshot(vms.context_of(ctx, vm).spec.replace(owner=vm.owner), ctx.events)
    queue = CloudQueue(theirs, vm, seconds=_ANSWER_SECONDS)
    plan = end_queue(theirs, queue, lambda plan: approve(PlanWithControllers.of(plan, vm)), always_ask=True)
    return PlanWithControllers.of(plan, vm)


def _end_recovery(ctx: Context, vm: ControllerVm, approve: Approve, *, shared: bool) -> list[DeletionPlan]:
    is_removed = False

    def remove_once_approved(plan: DeletionPlan) -> None:
        nonlocal is_removed
        if is_removed:
            return  # The controller may have replaced the slice while the question stood.
        approve(PlanWithControllers.of(plan, vm))
        with ctx.events.phase("Controller"):
            vms.remove(ctx, vm)
        is_removed = True

    vms.remember(ctx, vm)
    plan = slices.down(ctx, shared=shared, approve=remove_once_approved)
    if not is_removed:  # It was between two slices, and may have asked for the next one since.
        remove_once_approved(plan)
        plan = slices.down(ctx, shared=shared, approve=remove_once_approved)
    return [PlanWithControllers.of(plan, vm)]
