"""Detached jobs by a slice's name: start, find, follow and cancel."""

import time
from collections.abc import Callable

from provision.errors import BadInput, TpuvmError, shown
from provision.jobs import detached
from provision.jobs.attached import Job
from provision.jobs.detached import Aftercare, JobState
from provision.jobs.following import LogReader
from provision.lifecycle import groups, power, safeguards
from provision.lifecycle.deadlines import Deadlines
from provision.lifecycle.running import fit_job
from provision.lifecycle.target import Target
from provision.lifecycle.working import SliceLost, on_workers
from provision.spec.arguments import parse_workers
from provision.ssh.failures import Unreachable, WorkerError
from provision.ssh.fleet import TRANSFER_SECONDS, Fleet
from provision.state import recoveries
from provision.words import name_workers

_ROUNDS_WITHOUT = 3  # tries at a silent worker, once the rest of the job is over


def arrange(target: Target, fleet: Fleet, then: str | None, hang_timeout: float, shared: bool) -> Aftercare:
    """Check now, while the user is here, what the workers will have to do later."""
    location, nodes = target.spec.outputs, []
    if then:
        group = groups.require(target)
        groups.claim(target, group, "run", shared)
        if then == "stop" and (why := power.why_not(group)):
            raise BadInput(f"--then stop cannot work on {target.title}: {why}", hint="use --then down")
        nodes = Deadlines().on(target.cloud.project, group.zone, [one.name for one in group.slices]).nodes
        if problem := safeguards.missing_rights(fleet, group, nodes[0]):
            raise TpuvmError(f"--then {then} cannot work: {problem}", left="nothing was started")
        if then == "down" and not location:
            target.events.warning("There is no `outputs`, so the job's logs and files will go with the slice.")
    if hang_timeout:
        for error in fleet.attempt(lambda index: fleet.call(index, "metrics.prepare", timeout=TRANSFER_SECONDS))[1]:
            target.events.warning(f"A job that holds the chips will never count as hung, as on {error.message}")
    outputs = safeguards.outputs_place(location, target.name) if location else None
    return Aftercare(hang_timeout, then, nodes, outputs=outputs)


def start(target: Target, fleet: Fleet, job_id: str, job: Job, workers: str | None, care: Aftercare) -> list[int]:
    indexes, job = fit_job(target, fleet, job, workers)
    detached.start(fleet, indexes, job_id, job, care, target.events)
    return indexes


def listing(target: Target) -> tuple[Fleet, list[JobState]]:
    return on_workers(target, lambda fleet: detached.listing(fleet, target.events))


def choose(target: Target, jobs: list[JobState], wanted: str | None) -> JobState:
    """By its id or the end of it; with none, the latest."""
    matching = [job for job in jobs if wanted is None or job.id.endswith(wanted)]
    if not matching or (wanted and len(matching) > 1):
        what = f"{'more than one' if matching else 'no'} job {shown(wanted)}" if wanted else "no detached job"
        raise BadInput(f"{target.title} has {what}", hint="`tpuvm jobs` lists them; `tpuvm run --detach` starts one")
    return matching[-1]


def read_once(target: Target, fleet: Fleet, reader: LogReader) -> None:
    detached.tolerate(reader.read(fleet, follow=False), reader.records, target.events)


def chosen_workers(fleet: Fleet, job: JobState, workers: str) -> list[int]:
    chosen = [index for index in parse_workers(workers, len(fleet.indexes)) if index in job.workers]
    if not chosen:
        raise BadInput(f"the job {job.id} ran only on {name_workers(job.workers)}")
    return chosen


def follow(target: Target, fleet: Fleet, reader: LogReader, between: Callable[[], None] = lambda: None) -> None:
    """To the job's end, through dropped links. Raises SliceLost. `between` is called before each new try."""
    rounds = 0
    while errors := reader.read(fleet, follow=True):
        lost = [index for error in errors for index in _unreachable(error)]
        fleet.close(lost)
        between()
        try:
            fleet = on_workers(target, lambda fleet: fleet.ask("state.ping", reader.unread))[0]
        except SliceLost:
            raise
        except TpuvmError as error:
            target.events.warning(f"Still trying to follow the job: {error.message}")
            rounds += bool(reader.records) and set(reader.unread) <= set(lost)
            if rounds >= _ROUNDS_WITHOUT:
                return
            time.sleep(2)


def _unreachable(error: WorkerError) -> list[int]:
    if not isinstance(error, Unreachable):
        raise error
    return list(error.reasons)


def cancel(target: Target, wanted: str | None, everything: bool) -> list[str]:
    """The ids of the jobs that were ended. A recovery is called off first, so that it starts nothing anew."""
    watched = recoveries.pending(target.name)
    if watched and (wanted is None or watched.endswith(wanted)):
        recoveries.call_off(target.name)
    else:
        watched = None
    try:
        fleet, jobs = listing(target)
    except TpuvmError:
        if watched:  # it was between two slices
            return [watched]
        raise
    running = [job for job in jobs if job.state == "running"]
    if wanted and not watched:
        running = [job for job in [choose(target, jobs, wanted)] if job.state == "running"]
    elif watched and not everything:
        running = [job for job in running if job.id == watched]
    elif len(running) > 1 and not everything:
        raise BadInput(
            f"{len(running)} jobs are running: {', '.join(job.id for job in running)}", hint="name one, or add --all"
        )
    for job in running:
        detached.end(fleet, job, target.events)
    return sorted({*(job.id for job in running), *filter(None, [watched])})
