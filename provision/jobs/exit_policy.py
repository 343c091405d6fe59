"""Check now, while the user is here, what the workers will have to do by themselves later."""

from dataclasses import replace

from provision.context.target import Target
from provision.errors import BadInput, TpuvmError
from provision.execution.detached import ExitPolicy
from provision.execution.then import DEFAULT_WAIT_SECONDS
from provision.jobs.model import JobSpec
from provision.operations import power
from provision.slices import lookup
from provision.slices.deadlines import Deadlines
from provision.slices.lookup import Group
from provision.ssh.fleet import TRANSFER_SECONDS, Fleet
from provision.workers import safeguards


def prepare(target: Target, fleet: Fleet, spec: JobSpec) -> ExitPolicy:
    location = target.spec.outputs
    policy = ExitPolicy(
        hang_timeout=spec.hang_timeout,
        then=spec.then,
        outputs=safeguards.outputs_place(location, target.name) if location else None,
        then_wait=DEFAULT_WAIT_SECONDS if spec.then_wait is None else spec.then_wait,
    )
    if spec.then:
        policy = replace(policy, nodes=_preflight_then(target, fleet, spec), roots_count=not _is_tensorflow_pod(fleet))
    if spec.hang_timeout:
        _prepare_chip_metrics(target, fleet)
    return policy


def _preflight_then(target: Target, fleet: Fleet, spec: JobSpec) -> list[str]:
    """Returns the nodes that --then will stop or delete."""
    group = lookup.require(target)
    lookup.claim(target, group, "run", spec.shared)
    if spec.then == "stop" and (why := power.why_not(group)):
        raise BadInput(f"--then stop cannot work on {target.title}: {why}", hint="use --then down")
    nodes = Deadlines().on(target.cloud.project, group.zone, [one.name for one in group.slices]).nodes
    if problem := safeguards.missing_rights(fleet, group, nodes[0]):
        raise TpuvmError(f"--then {spec.then} cannot work: {problem}", left="nothing was started")
    if spec.then == "down":
        _check_logs_are_kept(target, fleet, group)
    return nodes


def _check_logs_are_kept(target: Target, fleet: Fleet, group: Group) -> None:
    if not target.spec.outputs:
        target.events.warning("There is no `outputs`, so the job's logs and files will go with the slice.")
        return
    try:
        safeguards.probe_outputs(fleet, group, target.spec.outputs)
    except TpuvmError as refusal:
        refusal.left = "nothing was started, as --then down would take the only logs with it"
        raise


def _is_tensorflow_pod(fleet: Fleet) -> bool:
    installed = fleet.call(0, "state.observe", holders=False)["environment"]
    return bool(installed and installed["definition"].get("client_variables"))


def _prepare_chip_metrics(target: Target, fleet: Fleet) -> None:
    errors = fleet.attempt(lambda index: fleet.call(index, "metrics.prepare", timeout=TRANSFER_SECONDS))[1]
    for error in errors:
        target.events.warning(f"A job that holds the chips will never count as hung, as on {error.message}")
