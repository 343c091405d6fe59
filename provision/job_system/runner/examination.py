"""Look at a real slice after a job has crashed on it: the job's log, `check`, and what `doctor --fix` can do."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

from provision.agent.protocol.written import SAVE_SECONDS, SaveBeforeDeletion
from provision.checks import knowledge, logs
from provision.checks.findings import Report
from provision.cloud.group import Group
from provision.context.context import Context
from provision.doctor.diagnose import Diagnosis
from provision.doctor.fix import fix_problems
from provision.errors import BadInput
from provision.events import Relay
from provision.execution.attempt import Attempt
from provision.job_system import log_files
from provision.job_system.runner.driver import Blame, Health
from provision.operations.check import check_workers
from provision.secret import Secret
from provision.slices import delete, lookup
from provision.workers import occupancy, reconnect, unsaved_files
from provision.workers.access import fleet_of

_READ_BYTES = 32_000
_NO_FAULT_OF_THE_SLICE = "boot-disk-full"  # A job that fills one disk would fill the next one too.


def blame(log: Path, attempt: Attempt) -> Blame:
    """What the log suggests. Every worker's is read, since the first to fail may only have missed a sick one."""
    named = set()
    for worker in attempt.workers:
        findings = logs.explain([log_files.tail(log, worker, _READ_BYTES)]).findings
        named |= {one.id for one in findings if one.severity == "error" and one.id in knowledge.kinds()}
    suspects = {knowledge.kinds()[kind].suspect for kind in named}
    return Blame.MACHINE if "machine" in suspects else Blame.JOB if suspects == {"job"} else Blame.UNKNOWN


class _NoQuestions(Relay):
    def confirm(self, question: str) -> bool:
        return False


def examine(
    ctx: Context, suspected: Blame, secrets: list[Secret], rebuild: Callable[[], object], *, is_own: bool
) -> Health:
    """What holds the chips is ended only on a slice that `is_own`, since on the user's slice it may be their work."""
    group = reconnect.require_ready(ctx.ref, lookup.require(ctx.cloud, ctx.ref))
    before = _check(ctx, group, secrets)
    if before.ok and suspected is not Blame.MACHINE:
        return Health(suspected)
    unasked = ctx.with_events(_NoQuestions(ctx.events, lambda: None))
    unasked.yes = is_own
    done = fix_problems(Diagnosis(unasked, only_workers=True), rebuild)[1]
    # A check that failed is repeated even if nothing was repaired, since capacity is too scarce for a passing fault.
    after = _check(ctx, group, secrets) if done or not before.ok else before
    if after.ok:
        return Health(suspected, "; ".join(done), is_mended=True)
    if any(one.id == _NO_FAULT_OF_THE_SLICE for one in after.findings):
        return Health(Blame.JOB)
    return Health(suspected, describe(after))


def blames_machine(failed: Report) -> bool:
    """Whether a check failed in a way that a wrong lock or `setup` does not explain."""
    kinds = [knowledge.kinds().get(one.id) for one in failed.findings if one.severity == "error"]
    return any(kind and kind.suspect == "machine" for kind in kinds)


def describe(failed: Report) -> str:
    errors = dataclasses.replace(failed, findings=[one for one in failed.findings if one.severity == "error"])
    return f"`check` fails on {errors.merged()[0][1].splitlines()[0]}"


def _check(ctx: Context, group: Group, secrets: list[Secret]) -> Report:
    return check_workers(ctx, group.accelerator, secrets) if group.accelerator else Report()


def save_files(ctx: Context) -> None:
    """Copy what was written in the synced folder to `outputs`, from the workers that answer."""
    if route := ctx.known_route():
        fleet, request = fleet_of(ctx, route), SaveBeforeDeletion(seconds=SAVE_SECONDS)
        fleet.attempt(lambda index: fleet.call(index, request, timeout=SAVE_SECONDS + 30))


def delete_users_slice(ctx: Context) -> None:
    """Delete a sick slice that `up` made. Raises BadInput if anything but the job would be lost with it."""
    group = lookup.find(ctx.cloud, ctx.ref)
    if group is None:
        return
    if group.owner != ctx.owner:
        raise BadInput(f"it belongs to {group.owner or 'somebody else'}")
    if group.ready:
        if running := occupancy.running_work(ctx):
            raise BadInput(f"{running[0]} is running on it")
        save_files(ctx)
        if not ctx.spec.outputs_off and (unsaved := unsaved_files.find(ctx)):
            raise BadInput(f"it has {unsaved}")
    delete.remove(ctx.cloud, group, ctx.events, ctx.clock)
