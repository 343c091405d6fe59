"""Jobs that the workers look after by themselves."""

import contextlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from provision.agent.jobs import job_files
from provision.agent.protocol.base import ExitReason, ProcessInfo
from provision.agent.protocol.jobs import EndJob, JobPart, JobPlan, ListJobs, PartStatus, StartJob, WithdrawThen
from provision.agent.protocol.worker import ProbePeer
from provision.cloud.model import SelfDeletePlan
from provision.errors import BadInput, TpuvmError
from provision.events import Events
from provision.execution.attached import Job, warn_of_holders
from provision.execution.attempt import Attempt, combine
from provision.execution.then import DEFAULT_WAIT_SECONDS, Then
from provision.ssh.failures import Unreachable, WorkerError
from provision.ssh.fleet import Fleet
from provision.ssh.session import Session
from provision.text import format_workers


@dataclass(frozen=True)
class ExitPolicy:
    """What the workers do by themselves when the job hangs or ends."""

    hang_timeout: float = 0
    then: str | None = None  # This is "down" or "stop".
    self_delete: SelfDeletePlan | None = None  # It says how `then` is done.
    retryable: list[ExitReason] = field(default_factory=list)  # After these the job is retried, so `then` is not done.
    outputs: dict[str, str] | None = None
    then_wait: float = DEFAULT_WAIT_SECONDS
    roots_count: bool = False  # It says whether a root process that holds the chips postpones `then`.
    about: dict[str, Any] | None = None  # This and `usage` go into the record in `outputs`.
    usage: dict[str, Any] | None = None
    hidden: list[str] = field(default_factory=list, repr=False)  # These values are masked in `outputs`, like secrets.
    variables: dict[str, str] = field(default_factory=dict)  # `jobs` shows these, so secrets are masked.
    ends_leftovers: bool = False  # What the job leaves running is ended even after a success.
    notify_as: str | None = None  # With the slice's name here, the workers tell the webhook of the job's end.

    def as_plan(self, *, ring: bool, worker_count: int) -> JobPlan:
        """Workers store these keys, so they stay as they are when a field is renamed."""
        plan: JobPlan = {
            "hang_timeout": self.hang_timeout,
            "then": self.then,
            "nodes": [],
            "spared": [reason.value for reason in self.retryable],
            "outputs": self.outputs,
            "then_wait": self.then_wait,
            "roots_count": self.roots_count,
            "ring": ring,
            "worker_count": worker_count,
            "variables": self.variables,
            "ends_leftovers": self.ends_leftovers,
        }
        if self.self_delete:
            plan["nodes"] = list(self.self_delete.nodes)
            plan["backend"] = self.self_delete.backend
        if self.about:
            plan["about"] = self.about
        if self.hidden:
            plan["hidden"] = self.hidden
        if self.usage:
            plan["usage"] = self.usage
        if self.notify_as:
            plan["notify_as"] = self.notify_as
        return plan


def start(fleet: Fleet, indexes: list[int], job_id: str, job: Job, policy: ExitPolicy, events: Events) -> None:
    """Start the job on all of these workers, or on none.

    A worker refuses an id that it has had, so this never starts a job twice.
    """
    ring = not job.keep_going and len(indexes) > 1
    if len(indexes) > 1 and (obstacle := fleet.call(indexes[0], ProbePeer(peer=indexes[-1]))):
        hint = f"`tpuvm sync {fleet.name}` lets them in, and `tpuvm doctor {fleet.name}` tells what else is in the way"
        if policy.then or policy.hang_timeout:
            raise BadInput(f"the workers cannot reach one another ({obstacle})", hint=hint)
        events.warning(f"A failure on one worker will not end the others ({obstacle}). {hint}.")
        ring = False
    plan = policy.as_plan(ring=ring, worker_count=len(fleet.indexes))
    sessions: dict[int, Session] = {}

    def ready(index: int) -> list[ProcessInfo]:
        part = JobPart(id=job_id, argv=job.argv, workers=indexes, worker=index)
        request = StartJob(record=part, variables={"TPUVM_JOB": job_id, **job.variables}, plan=plan)
        sessions[index] = stack.enter_context(fleet.begin(index, request))
        holders: list[ProcessInfo] = json.loads(next(sessions[index].frames())[1])
        return holders

    with contextlib.ExitStack() as stack:
        warn_of_holders(fleet.each(ready, indexes), events)

        def go(index: int) -> None:
            sessions[index].send([b"go\n"])
            sessions[index].result()

        errors = fleet.attempt(go, indexes)[1]
    if errors:
        _confirm_start(fleet, indexes, job_id, errors)


def _confirm_start(fleet: Fleet, indexes: list[int], job_id: str, errors: list[WorkerError]) -> None:
    """A worker may have started its part and only its answer been lost. If not, the other parts are ended."""
    doubtful = sorted(index for error in errors for index in error.reasons)
    fleet.close([index for error in errors if isinstance(error, Unreachable) for index in error.reasons])
    listings = fleet.attempt(lambda index: fleet.call(index, ListJobs()), doubtful)[0]
    missing = [index for index in doubtful if not _has_started(listings.get(index, []), job_id)]
    if not missing:
        return
    # The job is marked cancelled and not lost, so that its --then is not done.
    why = job_files.exit_details(ExitReason.CANCELLED, None)
    others = [index for index in indexes if index not in missing]
    ended = fleet.attempt(lambda index: fleet.call(index, EndJob(job=job_id, why=why)), others)[0]
    unsure = [index for index in indexes if index not in ended and (index in others or index not in listings)]
    cause = next(error for error in errors if missing[0] in error.reasons)
    raise TpuvmError(
        f"the job {job_id} did not start on {format_workers(missing)}: {cause.reasons[missing[0]]}",
        left=f"it may be running on {format_workers(unsure)}" if unsure else "no part of it is running",
        hint=f"`tpuvm jobs {fleet.name}` shows it, and `tpuvm cancel {fleet.name} {job_id}` ends it" if unsure else "",
    ) from cause


def _has_started(listing: list[PartStatus], job_id: str) -> bool:
    return any(record["id"] == job_id and (record["running"] or record["ended"]) for record in listing)


def tolerate(errors: Iterable[WorkerError], answered: Mapping[int, object], events: Events) -> None:
    """A job's state matters most when a worker has died, so the other workers' answers are enough."""
    for error in errors:
        if not answered or not isinstance(error, Unreachable):
            raise error
        events.warning(f"Going on without {error.message}")


def listing(fleet: Fleet, events: Events) -> list[Attempt]:
    """Return the attempts, oldest first."""
    kept, errors = fleet.attempt(lambda index: {one["id"]: one for one in fleet.call(index, ListJobs())})
    tolerate(errors, kept, events)
    ids = {job_id for theirs in kept.values() for job_id in theirs}
    full = {index for index, theirs in kept.items() if len(theirs) >= job_files.KEPT}
    jobs = [combine({index: theirs.get(job_id) for index, theirs in kept.items()}) for job_id in ids]
    # A worker whose list is full drops old jobs, which must not be taken for a lost disk.
    jobs = [job for job in jobs if job.worker not in full or job.id in kept[job.worker or 0]]
    return sorted(jobs, key=lambda job: (job.started, job.id))


def find(fleet: Fleet, attempt_id: str) -> Attempt | None:
    """One attempt, as every worker has it. Unlike `listing`, this fails if any worker does not answer."""
    try:
        listings = fleet.ask(ListJobs())
    except Unreachable as error:
        fleet.close(error.causes)
        raise
    parts = {
        index: next((one for one in theirs if one["id"] == attempt_id), None) for index, theirs in listings.items()
    }
    return combine(parts) if any(parts.values()) else None


def end(fleet: Fleet, job: Attempt, events: Events, reason: ExitReason = ExitReason.CANCELLED) -> list[int]:
    """Returns once its processes are gone. Gives the workers that could not be told."""
    why = job_files.exit_details(reason, None if reason is ExitReason.CANCELLED else job.workers[0])
    ended, errors = fleet.attempt(lambda index: fleet.call(index, EndJob(job=job.id, why=why)), job.workers)
    tolerate(errors, ended, events)
    return [index for index in job.workers if index not in ended]


def withdraw_then(fleet: Fleet, job: Attempt) -> Then | None:
    """What has become of its --then: it is withdrawn, unless it was too late."""
    record = fleet.call(job.workers[0], WithdrawThen(job=job.id))
    return Then.from_record(job.id, record) if record else None
