"""`retry`: put failed or cancelled queued jobs back, as a later submission of the same jobs."""

import contextlib
import dataclasses
import json
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from provision.catalog.accelerators import TIER_KEYS
from provision.context.context import Context
from provision.controller.model import Choice, ControllerGone
from provision.errors import BadInput
from provision.job_service import listing, same_code
from provision.job_service.listing import Entry
from provision.job_service.places import Places, for_queue, is_running
from provision.job_service.submit import Part, require_within_reach, submit_all
from provision.job_system.local import LocalQueue
from provision.job_system.model import Invocation, Job, JobSpec, JobState, Progress, QueueStatus, Request, RetryPolicy
from provision.job_system.snapshot import Snapshot
from provision.job_system.submission import Links, Submission
from provision.secret import MASK
from provision.state import bindings, trust
from provision.state.scratch import scratch_folder
from provision.text import format_list

_CAN_BE_RETRIED = (JobState.FAILED, JobState.CANCELLED)


@dataclass(frozen=True)
class Wish:
    """One `retry`."""

    typed: list[str]  # These are ids, or ends of ids.
    states: list[JobState] = field(default_factory=list)  # The queue's jobs in these states are meant too.
    same_code: bool = False
    variables: dict[str, str] = field(default_factory=dict)
    parallel: int | None = None


def retry(ctx: Context, wish: Wish, choice: Choice) -> tuple[list[Job], bool]:
    """Returns at once with the jobs, and whether their controller is in the cloud."""
    if not (wish.typed or wish.states):
        taken = f", as {ctx.title} is a queue's name and not the end of a job's id" if ctx.named else ""
        raise BadInput(f"there is no job to retry{taken}", hint="give the jobs' ids, or --failed")
    places = Places(for_queue(ctx), to_change=True, always_look=True)
    status, source = _current_queue(places), places.queue
    if not status.jobs:
        raise _nothing_to_retry(ctx, status, wish)
    entries = {entry.job.id: entry for entry in listing.all_jobs(places)}
    named = [_require_retriable(entries.get(one.job.id, one)).id for one in listing.find_all(places, wish.typed)]
    named += [job.id for job in status.jobs if entries[job.id].job.state in wish.states]
    if not named:
        raise _nothing_to_retry(ctx, status, wish)
    chosen = with_linked(named, {job_id: entry.job for job_id, entry in entries.items()})
    # A store on this machine keeps its rows. Any other table would be replaced by one with the retried jobs alone.
    has_table = isinstance(source, LocalQueue) and not source.store.is_ended() and not choice.is_cloud
    earlier = None if has_table else status
    if choice.place is None and status.is_in_cloud and not is_running(places.local_queue):
        choice = dataclasses.replace(choice, place="cloud")
    parallel = wish.parallel or (status.parallel if status.is_over else None)
    copies = Places(places.ctx, always_look=True, through_worker=True)
    with scratch_folder() as scratch, contextlib.ExitStack() as consents:
        parts: list[Part] = []
        before: dict[str, Invocation] = {}  # By the first job of each part that takes today's code.
        for number, group in enumerate(_groups([entries[job_id] for job_id in chosen])):
            is_named = any(entry.job.id in named for entry in group)
            invocation, jobs = _as_typed(places, group, wish.variables, ctx.settings.flags, is_named=is_named)
            links = Links(
                _awaited(group[0], entries, chosen), jobs, None if parts else earlier, jobs_in_all=len(chosen)
            )
            restored = None
            if wish.same_code:
                restored = same_code.restored_context(ctx, copies, group[0], entries.values(), scratch / str(number))
            if restored and restored.settings.config_path:
                consents.enter_context(trust.as_for(ctx.settings.config_path, restored.settings.config_path))
                links = dataclasses.replace(links, flags=invocation.flags)
            else:
                before[jobs[0].id] = invocation
            request = Request(_spec_of(invocation), parallel=parallel)
            parts.append(Part(restored or _with_flags(ctx, invocation.flags), request, links))

        def tell_of_changes(prepared: Submission) -> None:
            old, listed = before.get(prepared.jobs[0].id), format_list([job.id for job in prepared.jobs])
            changes = differences(old, Snapshot(prepared.path).invocation()) if old else ""
            if changes and wish.same_code:
                raise BadInput(
                    f"`outputs` has no copy of what {listed} ran, and these have changed since: {changes}",
                    left="nothing was queued",
                    hint="check out that code and config, or drop --same-code",
                )
            if changes:
                ctx.events.notice(f"Since {listed} last ran, these have changed: {changes}. The retry uses today's.")

        queued = submit_all(ctx, parts, choice, tell_of_changes)
    if status.is_over and (budget := parts[0].ctx.spec.budget):
        ctx.events.notice(f"The budget of ${budget:g} counts from now, so these jobs may spend that much again.")
    return queued


def _current_queue(places: Places) -> QueueStatus:
    source = places.queue
    try:
        return source.status() if source else QueueStatus(name=places.ctx.name, jobs=[])
    except ControllerGone:
        places.forget_controller()
        return _current_queue(places)


def _nothing_to_retry(ctx: Context, status: QueueStatus, wish: Wish) -> BadInput:
    if not status.jobs:
        return BadInput(f"there is no queue {ctx.title}", hint="give its name, and its --outputs if no config has that")
    has_cancelled = any(job.state is JobState.CANCELLED for job in status.jobs)
    hint = "--cancelled puts back its cancelled jobs" if has_cancelled else f"`tpuvm queue {ctx.name}` lists its jobs"
    return BadInput(f"the queue {ctx.title} has no {' or '.join(wish.states)} job", hint=hint)


def _require_retriable(entry: Entry) -> Job:
    job = entry.job
    if not entry.is_own:
        raise BadInput(f"the job {job.id} belongs to {entry.owner}, and only its owner can retry it")
    if not entry.is_queued:
        raise BadInput(f"the job {job.id} was not made by `submit`", hint="type its `tpuvm run` command again")
    if entry.is_abandoned:
        hint = "`tpuvm down --only queue` ends that queue, and then its jobs can be retried"
        raise BadInput(f"the job {job.id} is unfinished, in a queue that has lost its controller", hint=hint)
    if job.state not in _CAN_BE_RETRIED:
        hint = "`tpuvm submit` runs it anew" if job.state.is_over else "`tpuvm cancel` ends it first"
        stands = "has succeeded" if job.state is JobState.SUCCEEDED else f"is {job.state}"
        raise BadInput(f"the job {job.id} {stands}, and only a failed or cancelled job can be retried", hint=hint)
    return job


def with_linked(named: Collection[str], jobs: Mapping[str, Job]) -> list[str]:
    """Add the jobs that these wait for in vain, and those that were cancelled for waiting for these.

    A job comes after all that it waits for.
    """
    chosen: dict[str, None] = {}
    pending = [(job_id, False) for job_id in reversed(list(named))]
    while pending:
        job_id, has_its_awaited = pending.pop()
        if has_its_awaited:
            chosen[job_id] = None
        elif job_id not in chosen:
            failed = [one for one in jobs[job_id].after if one in jobs and jobs[one].state in _CAN_BE_RETRIED]
            pending += [(job_id, True), *((one, False) for one in failed)]

    def can_start_again(job: Job) -> bool:
        """A job that also waits for another failed job stays as it is, since nobody asked to pay for that one."""
        is_blocked = job.state is JobState.CANCELLED and job.blocked_by is not None and job.id not in chosen
        others = [one for one in job.after if one not in chosen]
        is_free = all(one in jobs and jobs[one].state not in _CAN_BE_RETRIED for one in others)
        return is_blocked and is_free and len(others) < len(job.after)

    while more := [job.id for job in jobs.values() if can_start_again(job)]:
        chosen.update(dict.fromkeys(more))
    return list(chosen)


def _groups(entries: list[Entry]) -> list[list[Entry]]:
    """The jobs that were submitted alike. A job of an earlier release is known only by the second of its `submit`."""
    groups = defaultdict(list)
    for entry in entries:
        job = entry.job
        groups[job.invocation or (job.id.rpartition("-")[0], job.command), tuple(job.after)].append(entry)
    return list(groups.values())


def _awaited(entry: Entry, entries: Mapping[str, Entry], chosen: Collection[str]) -> list[Job]:
    """The jobs that this one waits for, apart from those that are retried with it."""
    awaited = [job_id for job_id in entry.job.after if job_id not in chosen]
    if unknown := [job_id for job_id in awaited if job_id not in entries]:
        raise BadInput(
            f"the job {entry.job.id} waits for {format_list(unknown)}, of which there is no record",
            hint="give the --outputs that they were submitted with, or submit the job again",
        )
    for job_id in awaited:
        require_within_reach(entries[job_id])
    return [entries[job_id].job for job_id in awaited]


def _as_typed(
    places: Places, group: list[Entry], variables: Mapping[str, str], flags: Collection[str], *, is_named: bool
) -> tuple[Invocation, list[Job]]:
    """How the jobs were submitted, and the jobs as they go back. Only a store on this machine has nothing masked."""
    first = group[0].job
    kept = places.local_queue.as_typed(first) if places.local_queue else None
    invocation, swept = kept or (group[0].invocation, {})
    if invocation is None:
        raise BadInput(
            f"the job {first.id} was submitted by an earlier tpuvm, whose record does not say how",
            hint=f"submit it anew; its command was: {first.command}",
        )
    if not is_named:  # A job that merely comes back with another keeps its variables, but for those that are hidden.
        variables = {name: value for name, value in variables.items() if MASK in invocation.variables.get(name, "")}
    jobs = []
    for entry in group:
        own = {name: value for name, value in entry.job.variables.items() if name not in invocation.variables}
        if clash := own.keys() & variables.keys():
            raise BadInput(f"{min(clash)} is swept, so --var cannot set it", hint="submit a new job for another value")
        jobs.append(_put_back(entry).but(variables=swept.get(entry.job.id, own)))
    still_flags = {key: value for key, value in invocation.flags.items() if key not in flags}
    invocation = invocation.but(variables={**invocation.variables, **variables}, flags=still_flags)
    _require_unmasked(invocation, jobs)
    return invocation, jobs


def _require_unmasked(invocation: Invocation, jobs: list[Job]) -> None:
    again = [f"--var {name}=..." for name, value in invocation.variables.items() if MASK in value]
    again += [f"--{key.replace('_', '-')} ..." for key, value in invocation.flags.items() if MASK in json.dumps(value)]
    problem = f"the record hides a value of the job {jobs[0].id} that may be a secret"
    if MASK in json.dumps([invocation.argv, [job.variables for job in jobs]]):
        raise BadInput(f"{problem}, in its command or a swept value", hint="submit it anew")
    if again:
        raise BadInput(problem, hint=f"give it again: {' '.join(again)}")


def _put_back(entry: Entry) -> Job:
    """The workers' records count too, since a table may not have heard of the job's last attempt."""
    job = entry.job
    attempts = max([job.attempts, *(one.attempt.attempt_id.number + 1 for one in entry.sightings)])
    waiting = Progress(attempts=attempts, preempted_attempts=job.preempted_attempts)
    return job.with_progress(waiting).but(retries=job.retries + 1)


def _spec_of(invocation: Invocation) -> JobSpec:
    retry_policy = RetryPolicy(invocation.max_preemptions, invocation.max_crashes)
    return JobSpec(
        invocation.argv,
        invocation.variables,
        invocation.keep_going,
        invocation.workers,
        hang_timeout=invocation.hang_timeout,
        retry=retry_policy,
    )


def _with_flags(ctx: Context, earlier: Mapping[str, object]) -> Context:
    """A job that was submitted with --spot must not come back on demand. The flags of this command come first."""
    given = ctx.settings.flags
    if given.keys() & TIER_KEYS.keys():
        earlier = {key: value for key, value in earlier.items() if key not in TIER_KEYS}
    flags = {**bindings.without_outdated(earlier, given), **given}
    return dataclasses.replace(ctx, settings=dataclasses.replace(ctx.settings, flags=flags))


def differences(before: Invocation, today: Invocation) -> str:
    """What a retried job gets that it did not have, in words. It is empty if nothing differs."""
    keys = sorted(
        key for key in {*before.settings, *today.settings} if before.settings.get(key) != today.settings.get(key)
    )
    changed = [
        *(["code"] if before.code != today.code else []),
        *(["packages"] if before.lock != today.lock else []),
        *([f"settings ({', '.join(keys)})"] if keys else []),
    ]
    return ", ".join(changed)
