"""Check now, while the user is here, what the workers will have to do by themselves later."""

from dataclasses import replace

from provision.agent.protocol.jobs import PrepareMetrics
from provision.agent.protocol.worker import GetFacts
from provision.cloud.group import Group
from provision.cloud.model import SelfDeletePlan
from provision.context.context import Context
from provision.errors import BadInput, TpuvmError
from provision.execution.detached import ExitPolicy
from provision.execution.then import DEFAULT_WAIT_SECONDS
from provision.job_system import record_plan
from provision.job_system.model import JobSpec
from provision.location import is_gcs
from provision.record.variables import values_to_mask
from provision.slices import lookup
from provision.spec.lasting_outputs import boot_disk_refusal, may_mount_by_script, require_outputs
from provision.ssh.fleet import TRANSFER_SECONDS, Fleet
from provision.workers import outputs, safeguards, then_guard


def prepare(ctx: Context, fleet: Fleet, spec: JobSpec, *, has_run: bool = False) -> ExitPolicy:
    location = ctx.spec.outputs
    if spec.then == "down" and not ctx.settings.is_snapshot:  # A stored job was checked when it was stored.
        require_outputs(ctx.spec, "--then down")
    if spec.record_name and location and not is_gcs(location) and may_mount_by_script(ctx.spec):
        _require_usable_outputs(ctx, fleet, lookup.require(ctx.cloud, ctx.ref), "`submit`")
    policy = ExitPolicy(
        hang_timeout=spec.hang_timeout,
        then=spec.then,
        outputs=safeguards.outputs_place(location, spec.record_name or ctx.name, ctx.cloud_config)
        if location
        else None,
        then_wait=DEFAULT_WAIT_SECONDS if spec.then_wait is None else spec.then_wait,
        notify_as=None if spec.retry else ctx.name,  # A job that can be retried has a controller, which tells.
    )
    policy = replace(policy, variables=record_plan.given_variables(ctx, spec), ends_leftovers=bool(spec.record_name))
    if location:
        usage = record_plan.find_usage(ctx)
        usage_plan = record_plan.usage_plan(usage, ctx.clock.now().timestamp()) if usage else None
        about = record_plan.about_attempt(ctx, spec, usage)
        hidden = values_to_mask({**ctx.spec.variables, **spec.variables}, spec.swept)
        policy = replace(policy, about=about, hidden=hidden, usage=usage_plan)
    if spec.then:
        policy = replace(
            policy, self_delete=_preflight_then(ctx, fleet, spec), roots_count=not _is_tensorflow_pod(fleet)
        )
    if spec.hang_timeout:
        _prepare_chip_metrics(ctx, fleet, has_run=has_run)
    return policy


def _preflight_then(ctx: Context, fleet: Fleet, spec: JobSpec) -> SelfDeletePlan:
    """Returns the plan by which the workers will stop or delete their slice."""
    group = lookup.require(ctx.cloud, ctx.ref)
    lookup.claim(ctx.ref, ctx.owner, group, "run", shared=spec.shared)
    backend = ctx.cloud.backend_of(group)
    if spec.then == "stop" and (why := backend.why_cannot_stop(group)):
        raise BadInput(f"--then stop cannot work on {ctx.title}: {why}", hint="use --then down")
    plan = backend.self_delete_plan(group)
    if problem := safeguards.missing_rights(fleet, group, plan):
        raise TpuvmError(f"--then {spec.then} cannot work: {problem}", left="nothing was started")
    if spec.then == "down":
        _require_usable_outputs(ctx, fleet, group, "--then down")
        outputs.set_destination(fleet, group, ctx.spec.outputs, ctx.cloud_config)
    then_guard.install(fleet, ctx.cloud, group, ctx.events, ctx.clock)
    return plan


def _require_usable_outputs(ctx: Context, fleet: Fleet, group: Group, deleter: str) -> None:
    """Only a worker can tell whether it may write there, and whether a folder is on its boot disk."""
    if not ctx.spec.outputs:
        return
    try:
        found = outputs.probe(fleet, group, ctx.spec.outputs, ctx.cloud_config)
    except TpuvmError as refusal:
        refusal.left = f"nothing was started, as {deleter} would take the only logs with it"
        raise
    if found.get("lasts") is False:
        raise boot_disk_refusal(ctx.spec.outputs, deleter)


def _is_tensorflow_pod(fleet: Fleet) -> bool:
    installed = fleet.call(0, GetFacts(holders=False))["environment"]
    return bool(installed and installed["definition"].get("client_variables"))


def _prepare_chip_metrics(ctx: Context, fleet: Fleet, *, has_run: bool) -> None:
    """A job that `has_run` before goes on without the limit, since refusing it would lose its work."""
    errors = fleet.attempt(lambda index: fleet.call(index, PrepareMetrics(), timeout=TRANSFER_SECONDS))[1]
    if errors and not has_run:
        raise TpuvmError(
            f"--hang-timeout cannot tell whether the chips are busy, as on {errors[0].message}",
            left="nothing was started",
            hint="let the workers reach the package index, or drop --hang-timeout",
        )
    for error in errors:
        ctx.events.warning(f"A job that holds the chips will never count as hung, as on {error.message}")
