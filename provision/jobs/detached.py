"""Detached jobs by a slice's name: start, find, follow and cancel."""

import time
from collections.abc import Callable

from provision.context.target import Target
from provision.errors import BadInput, SliceLost, TpuvmError, shown
from provision.execution import detached
from provision.execution.attached import Job
from provision.execution.detached import ExitPolicy, JobState
from provision.execution.logs import LogReader
from provision.execution.then import DEFAULT_WAIT_SECONDS, Then
from provision.jobs.attached import fit_job
from provision.operations import power
from provision.slices import lookup
from provision.slices.deadlines import Deadlines
from provision.spec.arguments import parse_workers
from provision.ssh.failures import Unreachable, WorkerError
from provision.ssh.fleet import TRANSFER_SECONDS, Fleet
from provision.text import format_workers
from provision.workers import safeguards
from provision.workers.connect import on_workers

_ROUNDS_WITHOUT = 3  # tries at a silent worker, once the rest of the job is over


def arrange(
    target: Target, fleet: Fleet, then: str | None, hang_timeout: float, shared: bool, then_wait: float | None = None
) -> ExitPolicy:
    """Check now, while the user is here, what the workers will have to do later."""
    location, nodes, roots_count = target.spec.outputs, [], False
    if then:
        group = lookup.require(target)
        lookup.claim(target, group, "run", shared)
        if then == "stop" and (why := power.why_not(group)):
            raise BadInput(f"--then stop cannot work on {target.title}: {why}", hint="use --then down")
        nodes = Deadlines().on(target.cloud.project, group.zone, [one.name for one in group.slices]).nodes
        if problem := safeguards.missing_rights(fleet, group, nodes[0]):
            raise TpuvmError(f"--then {then} cannot work: {problem}", left="nothing was started")
        installed = fleet.call(0, "state.observe", holders=False)["environment"]
        roots_count = not (installed and installed["definition"].get("client_variables"))
        if then == "down" and location:
            try:
                safeguards.probe_outputs(fleet, group, location)
            except TpuvmError as refusal:
                refusal.left = "nothing was started, as --then down would take the only logs with it"
                raise
        elif then == "down":
            target.events.warning("There is no `outputs`, so the job's logs and files will go with the slice.")
    if hang_timeout:
        for error in fleet.attempt(lambda index: fleet.call(index, "metrics.prepare", timeout=TRANSFER_SECONDS))[1]:
            target.events.warning(f"A job that holds the chips will never count as hung, as on {error.message}")
    outputs = safeguards.outputs_place(location, target.name) if location else None
    wait = DEFAULT_WAIT_SECONDS if then_wait is None else then_wait
    return ExitPolicy(hang_timeout, then, nodes, outputs=outputs, then_wait=wait, roots_count=roots_count)


def start(target: Target, fleet: Fleet, job_id: str, job: Job, workers: str | None, care: ExitPolicy) -> list[int]:
    indexes, job = fit_job(target, fleet, job, workers)
    detached.start(fleet, indexes, job_id, job, care, target.events)
    return indexes


def listing(target: Target) -> tuple[Fleet, list[JobState]]:
    return on_workers(target, lambda fleet: detached.listing(fleet, target.events))


def names(wanted: str, job_id: str) -> bool:
    """Whether that is the job's id or the end of it. The id of a first attempt names the later ones too."""
    return job_id.endswith(wanted) or detached.first_attempt(job_id).endswith(wanted)


def attempts(target: Target, jobs: list[JobState], wanted: str | None) -> list[JobState]:
    """The attempts at one job that an id names, oldest first; with no id, the latest job."""
    matching = jobs[-1:] if wanted is None else [job for job in jobs if names(wanted, job.id)]
    if len({detached.first_attempt(job.id) for job in matching}) != 1:
        what = f"{'more than one' if matching else 'no'} job {shown(wanted)}" if wanted else "no detached job"
        raise BadInput(f"{target.title} has {what}", hint="`tpuvm jobs` lists them; `tpuvm run --detach` starts one")
    return matching


def choose(target: Target, jobs: list[JobState], wanted: str | None) -> JobState:
    """The latest of those attempts."""
    return attempts(target, jobs, wanted)[-1]


def then_after(target: Target, job: JobState) -> Then | None:
    """What the --then of a job that has just ended is waiting for. None if the slice is already gone."""
    route = target.known_route()
    if route is None:
        return None
    try:
        record = Fleet(target.name, route).call(job.workers[0], "then.first_look", timeout=20, job=job.id, patience=8)
    except WorkerError:
        return None
    return Then.from_record(job.id, record) if record else None


def read_once(target: Target, fleet: Fleet, reader: LogReader) -> None:
    detached.tolerate(reader.read(fleet, follow=False), reader.records, target.events)


def chosen_workers(fleet: Fleet, job: JobState, workers: str) -> list[int]:
    chosen = [index for index in parse_workers(workers, len(fleet.indexes)) if index in job.workers]
    if not chosen:
        raise BadInput(f"the job {job.id} ran only on {format_workers(job.workers)}")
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
