"""The one list of a name's jobs, with one entry for each job, wherever it lives."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace

from provision.agent.protocol.base import ExitReason
from provision.checks.last_error import last_error_line
from provision.controller.model import ControllerGone
from provision.errors import BadInput, SliceLost, TpuvmError, shown
from provision.execution import ids
from provision.execution.attempt import Attempt
from provision.job_service.places import Places
from provision.job_service.sightings import Sighting, joined
from provision.job_system.model import Invocation, Job, JobSource, JobState
from provision.job_system.recorded import with_result
from provision.record.place import owner_of

Wanted = Callable[[str], bool] | None  # It takes a job's id. None is for every job.


@dataclass(frozen=True)
class Entry:
    job: Job
    keeper: JobSource | None = None  # The queue or recovery that has the job. A plain detached job has none.
    is_queued: bool = False  # `submit` made the job, so it runs on a queue's slices and not on the name's own.
    is_abandoned: bool = False  # The job is unfinished, and no controller is looking after it.
    sightings: list[Sighting] = field(default_factory=list)  # The attempts that were seen, oldest first.
    owner: str | None = None
    is_own: bool = True
    invocation: Invocation | None = None  # How a queued job was submitted.

    @property
    def last(self) -> Sighting | None:
        """The job's last attempt, if the workers or the record have it."""
        return next((one for one in self.sightings if one.attempt.attempt_id == self.job.last_attempt), None)

    @property
    def attempt(self) -> Attempt | None:
        return self.last.attempt if self.last else None

    @property
    def outputs(self) -> str | None:
        """The job's TPUVM_OUTPUTS, if that is known."""
        about = self.last.about if self.last else None
        return self.job.outputs or (about.variables.get("TPUVM_OUTPUTS") if about else None)

    def cost(self, now: float) -> float | None:
        costs = [cost for one in self.sightings if (cost := one.cost(now)) is not None]
        return round(sum(costs), 6) if costs else None


def _merge(found: dict[str, Entry], entry: Entry) -> None:
    """Of two entries for one job the later one holds, unless the other is of a later `retry`."""
    if entry.job.id not in found or entry.job.retries >= found[entry.job.id].job.retries:
        found[entry.job.id] = entry


def _kept(places: Places) -> dict[str, Entry]:
    """The jobs in the stores on this machine and on a controller's VM."""
    found: dict[str, Entry] = {}
    for keeper in filter(None, (places.local_recovery, places.local_queue, places.controller)):
        try:
            status = keeper.status()
        except ControllerGone:
            places.forget_controller()
            continue
        places.problems = list(dict.fromkeys([*places.problems, *status.problems]))
        for job in status.jobs:
            invocation = status.invocations.get(job.invocation)
            _merge(found, Entry(job, keeper, not keeper.is_recovery, job.id in status.abandoned, invocation=invocation))
    return found


def _in_tables(places: Places, *, all_users: bool) -> dict[str, Entry]:
    found: dict[str, Entry] = {}
    for queue in places.recorded_queues:
        for record, table, is_silent in queue.tables(all_users=all_users):
            is_own = not all_users or record.owner == owner_of(places.ctx)
            for job in table.jobs:
                is_abandoned = is_silent and not job.state.is_over
                invocation = table.invocations.get(job.invocation)
                _merge(
                    found,
                    Entry(job, queue, True, is_abandoned, owner=record.owner, is_own=is_own, invocation=invocation),
                )
    return found


def job_of(sightings: list[Sighting], name: str) -> Job:
    """The row of a job of which only attempts are known."""
    last = max(sightings, key=lambda one: one.attempt.attempt_id.number)
    attempt, about = last.attempt, last.about
    return Job.model_construct(  # A colleague chose the id, so it may not be one that tpuvm would store.
        id=attempt.job_id,
        state=attempt.state,
        exit_code=attempt.exit_code,
        attempts=attempt.attempt_id.number + 1,
        preemptions=sum(one.attempt.exit_reason is ExitReason.LOST for one in sightings),
        preempted_attempts=[one.attempt.attempt_id.number for one in sightings if one.attempt.was_preempted],
        slice=about.slice if about else name,
        reason=attempt.describe() if attempt.exit_reason else "",
        error_line=last_error_line(attempt.log_end) or "",
        started=attempt.started,
        ended=attempt.ended,
        variables=attempt.variables or (about.given_variables if about else {}),
        command=attempt.command,
    )


def after_following(entry: Entry, ended: Attempt, name: str) -> Entry:
    """The entry of a plain detached job whose last attempt was followed to this end."""
    sightings = joined([Sighting(ended)], entry.sightings)
    return replace(entry, job=job_of(sightings, name), sightings=sightings)


def _completed(kept: Entry | None, sightings: list[Sighting], name: str) -> Entry:
    if kept is None:
        last = sightings[-1]
        return Entry(job_of(sightings, name), sightings=sightings, owner=last.owner, is_own=last.is_own)
    owner = kept.owner or next((one.owner for one in sightings if one.owner), None)
    entry = replace(kept, sightings=sightings, owner=owner)
    if not (entry.is_abandoned or entry.job.state.is_over):
        return entry  # Its controller is about to say how it ended, once its files are saved.
    job = with_result(entry.job, entry.attempt, waiting=JobState.QUEUED if kept.is_queued else JobState.RECOVERING)
    return replace(entry, job=job, is_abandoned=entry.is_abandoned and not job.state.is_over)


def _gather(places: Places, wanted: Wanted, kept: dict[str, Entry], *, all_users: bool) -> list[Entry]:
    ctx, workers = places.ctx, places.workers
    live = [*(workers.own or []), *(workers.of_colleagues if all_users else [])]
    recorded: list[Sighting] = []
    record_failure = None
    try:
        in_tables = _in_tables(places, all_users=all_users)
        for entry in kept.values():
            _merge(in_tables, entry)
        kept = in_tables
        for record in places.recorded_attempts:
            recorded += record.read(workers, (lambda attempt: wanted(attempt.job)) if wanted else None)
    except TpuvmError as error:
        record_failure = error
    by_job = defaultdict(list)
    for sighting in joined(live, recorded):
        if sighting.is_own or all_users:
            by_job[str(sighting.attempt.job_id)].append(sighting)
    job_ids = sorted(filter(wanted, {*kept, *by_job}))
    _report_failures(places, record_failure, has_jobs=bool(kept or by_job))
    entries = [_completed(kept.get(job_id), by_job[job_id], ctx.name) for job_id in job_ids]
    # An id begins with the second at which its job was made, and a sweep's ids count upwards.
    return sorted(entries, key=lambda one: (one.job.id[:15], 0 if one.is_queued else one.job.started or float("inf")))


def _report_failures(places: Places, of_record: TpuvmError | None, *, has_jobs: bool) -> None:
    """A place that cannot be asked is an error only if no other place has jobs."""
    ctx, of_workers = places.ctx, places.workers.failure
    if not has_jobs and (failure := of_workers or (of_record if places.workers.own is None else None)):
        if of_record and of_record is not failure and of_record.message != failure.message:
            ctx.events.warning(f"The record could not be read: {of_record.message}")
        if places.colleagues_with_queues or (isinstance(failure, SliceLost) and not ctx.known_route()):
            hint = places.hint_at_colleagues()
            if hint not in failure.hint:  # The workers' failure is kept, and may be raised again.
                failure.hint = f"{failure.hint}\n{hint}".lstrip()
        raise failure
    if of_workers and not isinstance(of_workers, SliceLost) and ctx.known_route():
        ctx.events.warning(f"Jobs on {ctx.title} itself may be missing: {of_workers.message}")
    if of_record:
        ctx.events.warning(f"The record could not be read: {of_record.message}")


def all_jobs(places: Places, *, all_users: bool = False) -> list[Entry]:
    """Every job of the name, oldest first."""
    return _gather(places, None, _kept(places), all_users=all_users)


def find_all(places: Places, typed: Collection[str]) -> list[Entry]:
    """The job that each of these ids, or ends of ids, names. A colleague's job is found if the user has none such."""
    kept = _kept(places)
    # A job that did not succeed may have been retried elsewhere since, which only the record would tell.
    found = [
        entry
        for entry in kept.values()
        if entry.is_queued and not entry.is_abandoned and entry.job.state not in (JobState.FAILED, JobState.CANCELLED)
    ]

    def is_named(job_id: str) -> bool:
        return any(ids.is_named_by(job_id, one) for one in typed)

    def has_all(entries: list[Entry]) -> bool:
        return all(ids.matching([entry.job.id for entry in entries], one) for one in typed)

    failure = None
    if not has_all(found) or any(len(ids.matching(kept, one)) > 1 for one in typed):
        try:
            found = _gather(places, is_named, kept, all_users=False)
        except TpuvmError as error:  # The slice may be gone, or a colleague's, whose job is in the record.
            found, failure = [], error
    if not has_all(found):
        found = _gather(places, is_named, kept, all_users=True)
    if failure and not has_all(found):
        raise failure
    by_id = {entry.job.id: entry for entry in found}
    return [by_id[_only_match(places, by_id, one)] for one in typed]


def find_with_outputs(places: Places, typed: str) -> Entry:
    """For a command that reads the job's `outputs`. A job may be unknown only because those are out of reach."""
    try:
        return find_all(places, [typed])[0]
    except (BadInput, SliceLost):
        places.refuse_unreachable_outputs()
        raise


def queued_jobs(places: Places) -> list[Job]:
    """The user's jobs from `submit`. No attempt's record is read."""
    entries = {**_in_tables(places, all_users=False), **_kept(places)}
    return [entry.job for entry in entries.values() if entry.is_queued]


def _only_match(places: Places, job_ids: Collection[str], typed: str) -> str:
    matching = ids.matching(job_ids, typed)
    if len(matching) == 1:
        return matching[0]
    if not matching:
        places.tell_of_other_outputs()
    how_many = "more than one" if matching else "no"
    hint = "`tpuvm jobs` lists their ids" + ("" if matching else f". {places.hint_at_colleagues()}")
    raise BadInput(f"{places.ctx.title} has {how_many} job {shown(typed)}", hint=hint)


def _last_on_slice_and_in_queue(places: Places) -> set[str]:
    """The slice's last job, and unless that job is running, the queue's last too. Empty if the slice has no job."""
    if not places.workers.own:
        return set()
    last = places.workers.own[-1].attempt
    started = []
    if not last.is_running:
        with contextlib.suppress(TpuvmError):  # `_gather` reports a record that cannot be read.
            started = sorted((job.started, job.id) for job in queued_jobs(places) if job.started)
    return {str(last.job_id), *(job_id for _, job_id in started[-1:])}


def find(places: Places, typed: str | None) -> Entry:
    """With no id, the job that started last. An unfinished job on the name's own slice comes before the queue's."""
    if typed is not None:
        return find_all(places, [typed])[0]
    kept = _kept(places)
    own = {job_id for job_id, entry in kept.items() if not entry.is_queued and not entry.job.state.is_over}
    candidates = own or _last_on_slice_and_in_queue(places)
    entries = _gather(places, candidates.__contains__, kept, all_users=False) if candidates else []
    if not entries and any(not entry.job.state.is_over for entry in kept.values()):
        entries = list(kept.values())  # A queue that is at work has the latest job, so the record need not be read.
    entries = entries or _gather(places, None, kept, all_users=False)
    if not entries:
        hint = f"`tpuvm run --detach` or `tpuvm submit` starts one. {places.hint_at_colleagues()}"
        raise BadInput(f"{places.ctx.title} has no job of yours", hint=hint)
    started = [entry for entry in entries if entry.job.attempts]
    return max(started, key=lambda one: (one.job.started or 0, one.job.id)) if started else entries[0]
