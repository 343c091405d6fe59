"""`cancel`: end jobs, their recovery and their --then, and report only what was seen to happen."""

from dataclasses import dataclass, field

from provision.context.target import Target
from provision.errors import BadInput, SliceLost, TpuvmError
from provision.execution import detached, then
from provision.execution.detached import JobState
from provision.execution.then import Then
from provision.jobs import detached as detached_job
from provision.slices import lookup
from provision.ssh.failures import WorkerError
from provision.ssh.fleet import Fleet
from provision.state import recoveries
from provision.text import format_workers


@dataclass
class Cancelled:
    jobs: list[str] = field(default_factory=list)
    withdrawn: list[Then] = field(default_factory=list)
    pending: list[Then] = field(default_factory=list)  # what will still end the slice


def cancel(target: Target, wanted: str | None, everything: bool) -> Cancelled:
    recovering = recoveries.pending(target.name)
    if recovering and wanted and not detached_job.names(wanted, recovering):
        recovering = None
    try:
        fleet, jobs = detached_job.listing(target)
    except TpuvmError as error:
        if recovering and _is_between_slices(target, error):
            recoveries.call_off(target.name)
            return Cancelled([recovering])
        error.left = error.left or "nothing was cancelled"
        raise
    if recovering:
        # The watcher may have begun another attempt since the listing, but begins none from here on.
        recoveries.call_off(target.name)
        jobs = detached.listing(fleet, target.events)
    chosen = choose(target, jobs, wanted, recovering, everything)
    result = Cancelled([recovering] if recovering else [])
    # Every --then goes first, as one of them may be waiting for just these jobs to end.
    for job in chosen:
        if job.then and job.then.can_be_withdrawn:
            outcome = detached.withdraw_then(fleet, job)
            if outcome and outcome.state == "withdrawn":
                result.withdrawn.append(outcome)
    running = [job for job in chosen if job.state == "running"]
    untold = {job.id: _end(target, fleet, job) for job in running}
    for job_id, workers in untold.items():
        if workers:
            raise TpuvmError(
                f"{format_workers(workers)} could not be reached, so the job {job_id} may still be running there",
                left="it was ended on the other workers" + (", and --then is withdrawn" if result.withdrawn else ""),
                hint=f"`tpuvm cancel {target.name} {job_id}` ends it there, once that answers again",
            )
    result.jobs = sorted({*result.jobs, *(job.id for job in running)})
    result.pending = then.pending(fleet)
    return result


def choose(
    target: Target, jobs: list[JobState], wanted: str | None, recovering: str | None, everything: bool
) -> list[JobState]:
    """The jobs to end, or whose --then to withdraw."""
    running = [job for job in jobs if job.state == "running"]
    waiting = [job for job in jobs if job.state != "running" and job.then and job.then.can_be_withdrawn]
    if everything and not wanted:
        return [*running, *waiting]
    if recovering:
        first = detached.first_attempt(recovering)
        attempts = [job for job in jobs if detached.first_attempt(job.id) == first]
        return attempts if wanted else [*attempts, *(job for job in waiting if job not in attempts)]
    if wanted:
        return detached_job.attempts(target, jobs, wanted)
    if len(running) > 1:
        raise BadInput(
            f"{len(running)} jobs are running: {', '.join(job.id for job in running)}", hint="name one, or add --all"
        )
    return [*running, *waiting]


def _end(target: Target, fleet: Fleet, job: JobState) -> list[int]:
    """The workers that could not be told."""
    try:
        return detached.end(fleet, job, target.events)
    except WorkerError as error:
        error.left = f"the job {job.id} may still be running"
        raise


def _is_between_slices(target: Target, error: TpuvmError) -> bool:
    """Whether Google says that there is no slice for the job to be running on, wherever a --zone has us look."""
    if target.binding is None:
        return isinstance(error, SliceLost)
    try:
        found = lookup.same_name_slices(target, target.cloud.tpu.inventory(), None)
    except TpuvmError:
        return False
    return not any(group.state == "READY" for group in found)
