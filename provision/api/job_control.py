"""Jobs that outlive the program: those that `submit` queues, and those that `run --detach` started."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from provision.api.calls import Command, ConfigPath, api_call, checked_command, checked_seconds, open_name
from provision.context.context import Context
from provision.controller import queues, recoveries
from provision.controller.model import Choice
from provision.errors import BadInput, SliceLost, TimedOut, shown
from provision.events import Events
from provision.execution.attached import ALONE, Output
from provision.execution.attempt import JobState
from provision.execution.ids import AttemptId
from provision.jobcontrol import history
from provision.jobcontrol.model import JobSpec, RetryPolicy
from provision.polling import polls
from provision.scheduler import service as scheduler
from provision.scheduler.model import Queue, QueuedJob, Request
from provision.spec.arguments import parse_workers
from provision.text import format_list

_MOST_WORKERS = 4096


@dataclass(frozen=True)
class Job:
    id: str
    state: str  # It is queued, running, recovering, succeeded, failed or cancelled.
    exit_code: int | None
    attempts: int
    command: str
    variables: dict[str, str] = field(hash=False)
    slice: str | None
    outputs: str | None = None  # A queued job has a TPUVM_OUTPUTS of its own.
    reason: str | None = None  # It says why the job did not succeed.
    owner: str | None = None

    @property
    def is_over(self) -> bool:
        return self.state in (JobState.SUCCEEDED, JobState.FAILED, JobState.CANCELLED)


@dataclass(frozen=True)
class JobLog:
    attempt: str
    worker: int
    text: str


Wanted = str | Job | Iterable[str | Job] | None


def _queued(job: QueuedJob) -> Job:
    return Job(
        id=job.id,
        state=job.state.value,
        exit_code=job.exit_code,
        attempts=job.attempts,
        command=job.command,
        variables=dict(job.variables),
        slice=job.slice,
        outputs=job.outputs,
        reason=job.reason or None,
    )


def _detached(ctx: Context, latest: history.Entry, pending: AttemptId | None) -> Job:
    attempt, about = latest.attempt, latest.about
    # Until its watcher has let go of it, a job that failed may yet be brought back.
    is_recovering = pending is not None and pending.job == attempt.job_id and attempt.state is JobState.FAILED
    return Job(
        id=attempt.job_id,
        state=(JobState.RECOVERING if is_recovering else attempt.state).value,
        exit_code=None if is_recovering else attempt.exit_code,
        attempts=attempt.attempt_id.number + 1,
        command=attempt.command,
        variables=dict(about.variables) if about else {},
        slice=about.slice if about else ctx.name,
        reason=attempt.describe() if attempt.exit_reason else None,
        owner=latest.owner,
    )


def _find_queue(ctx: Context, *, to_change: bool = False) -> Queue | None:
    return queues.find(ctx, to_change=to_change)


def _queued_jobs(queue: Queue | None) -> list[Job]:
    return [_queued(job) for job in queue.status().jobs] if queue else []


def _all_jobs(ctx: Context, queue: Queue | None, *, all_users: bool = False) -> list[Job]:
    queued = _queued_jobs(queue)
    pending = recoveries.pending(ctx)
    try:
        entries = history.listing(ctx, all_users=all_users)
    except SliceLost:
        if not queued and not pending:
            raise
        entries = []
    latest = {entry.attempt.job_id: entry for entry in entries}
    queued_ids = {job.id for job in queued}
    found = [_detached(ctx, entry, pending) for job_id, entry in latest.items() if job_id not in queued_ids]
    if pending and pending.job not in latest:
        found.append(Job(pending.job, JobState.RECOVERING.value, None, pending.number, "", {}, None))
    return [*found, *queued]


def _ids(wanted: Wanted) -> list[str] | None:
    if wanted is None:
        return None
    several = [wanted] if isinstance(wanted, str | Job) else wanted
    return [one.id if isinstance(one, Job) else one for one in several]


def _named(found: list[Job], typed: str) -> list[Job]:
    job_id = AttemptId.parse(typed).job
    return [job for job in found if job_id and job.id.endswith(job_id)]


def _look_up(ctx: Context, queue: Queue | None, ids: list[str] | None) -> list[Job]:
    """The slice and the record are asked only about jobs that the queue does not have."""
    if ids is None:
        return _all_jobs(ctx, queue)
    found = _queued_jobs(queue)
    if not all(_named(found, typed) for typed in ids):
        found = _all_jobs(ctx, queue)
    chosen = []
    for typed in ids:
        matching = _named(found, typed)
        if len(matching) != 1:
            how_many = "more than one" if matching else "no"
            raise BadInput(f"{ctx.title} has {how_many} job {shown(typed)}", hint="`jobs` lists them")
        chosen += matching
    return chosen


@api_call()
def submit(
    name: str | None,
    command: Command,
    *,
    each: Mapping[str, Iterable[object]] | None = None,
    parallel: int | None = None,
    variables: Mapping[str, str] | None = None,
    workers: str | None = None,
    keep_going: bool = False,
    alone: bool = False,
    max_preemptions: int = 20,
    max_crashes: int = 0,
    hang_timeout: float | str | None = None,
    controller: str | None = None,
    controller_lifetime: float | str | None = None,
    config: ConfigPath = None,
    local: bool = False,
    yes: bool = False,
    events: Events | None = None,
    **settings: Any,
) -> list[Job]:
    """Queue the command once for each combination of `each`, with today's code, settings and lock, and return."""
    argv, named = checked_command(command, variables)
    sweep = {}
    for variable, values in (each or {}).items():
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise BadInput(f"each[{shown(variable)}] is not a list of values", hint="write it as each={'LR': [1, 2]}")
        sweep[variable] = [str(value) for value in values]
    if min(max_preemptions, max_crashes) < 0:
        raise BadInput("max_preemptions and max_crashes cannot be negative")
    spec = JobSpec(
        argv=argv,
        variables={**(ALONE if alone else {}), **named},
        keep_going=keep_going,
        workers=workers,
        hang_timeout=checked_seconds("hang_timeout", hang_timeout) or 0,
        retry=RetryPolicy(max_preemptions, max_crashes),
    )
    choice = Choice(controller, checked_seconds("controller_lifetime", controller_lifetime))
    ctx = open_name(name, config, local, yes, events, settings)
    queued, _ = queues.submit(ctx, Request(spec, sweep, parallel), choice)
    return [_queued(job) for job in queued]


@api_call()
def jobs(
    name: str | None = None,
    *,
    all_users: bool = False,
    config: ConfigPath = None,
    local: bool = False,
    events: Events | None = None,
) -> list[Job]:
    """The name's detached jobs and then its queued ones, oldest first, from the record if their slice is gone."""
    ctx = open_name(name, config, local, False, events)
    return _all_jobs(ctx, _find_queue(ctx) or scheduler.find_recorded(ctx), all_users=all_users)


@api_call()
def wait(
    name: str | None = None,
    job: Wanted = None,
    *,
    timeout: float | str | None = None,
    config: ConfigPath = None,
    local: bool = False,
    events: Events | None = None,
) -> list[Job]:
    """Return these jobs, or all of the name's, once they are over. One that fails raises nothing."""
    seconds, ids = checked_seconds("timeout", timeout), _ids(job)
    ctx = open_name(name, config, local, False, events)
    from provision.scheduler.recorded import RecordedQueue

    queue = _find_queue(ctx) or scheduler.find_recorded(ctx)
    for _ in polls(seconds or math.inf, first=0.2, longest=5, clock=ctx.clock):
        found = _look_up(ctx, queue, ids)
        ids = [one.id for one in found]
        if all(one.is_over for one in found):
            return found
        abandoned = queue.status().abandoned if isinstance(queue, RecordedQueue) else frozenset()
        if all(one.is_over or one.id in abandoned for one in found):
            raise scheduler.abandoned_error(ctx, [one.id for one in found if not one.is_over])
    unfinished = format_list([one.id for one in found if not one.is_over])
    raise TimedOut(f"the time is up, and {unfinished} has not ended", left="nothing was cancelled")


@api_call()
def logs(
    name: str | None = None,
    job: str | Job | None = None,
    *,
    workers: str = "all",
    config: ConfigPath = None,
    local: bool = False,
    events: Events | None = None,
) -> list[JobLog]:
    """What the job, or the latest one, has printed so far: one text for each attempt and worker."""
    ctx = open_name(name, config, local, False, events)
    wanted = job.id if isinstance(job, Job) else job
    chosen = set(parse_workers(workers, _MOST_WORKERS))
    kept: dict[tuple[AttemptId, int], bytearray] = defaultdict(bytearray)

    def output_of(attempt_id: str) -> Output:
        def keep(worker: int, stream: str, chunk: bytes) -> None:
            if worker in chosen:
                kept[AttemptId.parse(attempt_id), worker] += chunk

        return keep

    queue = _find_queue(ctx)
    queued = _queued_for_logs(ctx, queue, wanted) if queue else None
    if queue and queued:
        only = AttemptId.parse(wanted or "").number or None
        scheduler.logs(queue, queued, output_of, follow=False, only=only)
    else:
        for entry in history.select(ctx, wanted):
            _read_log(ctx, entry, output_of(entry.attempt.id), workers)
    order = sorted(kept, key=lambda key: (key[0].number, key[1]))
    return [JobLog(str(attempt), worker, kept[attempt, worker].decode(errors="replace")) for attempt, worker in order]


def _read_log(ctx: Context, entry: history.Entry, output: Output, workers: str) -> None:
    history.logs(ctx, entry, lambda worker_count: output, workers=workers, follow=False)


def _queued_for_logs(ctx: Context, queue: Queue, wanted: str | None) -> QueuedJob | None:
    """With no id, a slice that `up` made comes before the queue."""
    if wanted:
        return scheduler.select(queue.status().jobs, wanted)
    if ctx.known_route():
        return None
    queued = queue.status().jobs
    return next(iter([job for job in queued if job.attempts][-1:] or queued), None)


@api_call()
def cancel(
    name: str | None,
    job: str | Job | Iterable[str | Job],
    *,
    config: ConfigPath = None,
    local: bool = False,
    events: Events | None = None,
) -> list[Job]:
    """End these jobs, so that they are not recovered, and return them as they then stand."""
    ctx = open_name(name, config, local, False, events)
    queue = _find_queue(ctx, to_change=True) or scheduler.find_recorded(ctx)
    found = _look_up(ctx, queue, _ids(job) or [])
    queued_ids = {one.id for one in _queued_jobs(queue)}
    waiting = [one.id for one in found if one.id in queued_ids and not one.is_over]
    if queue and waiting:
        scheduler.cancel(queue, waiting)
    between_slices = {}
    for one in found:
        if one.id in queued_ids or one.is_over:
            continue
        if recoveries.cancel(ctx, one.id):
            between_slices[one.id] = replace(one, state=JobState.CANCELLED.value)
    remaining = [one.id for one in found if one.id not in between_slices]
    now = {**{one.id: one for one in _look_up(ctx, queue, remaining)}, **between_slices}
    return [now[one.id] for one in found]
