"""`cancel`: end jobs, their recovery and their --then, and report only what was seen to happen."""

from dataclasses import dataclass, field

from provision.context.context import Context
from provision.errors import BadInput, SliceLost, TpuvmError
from provision.execution import detached, then
from provision.execution.attempt import Attempt
from provision.execution.ids import AttemptId
from provision.execution.then import Then
from provision.jobcontrol.detached import listing, select
from provision.jobcontrol.store import JobStore
from provision.ssh.failures import WorkerError
from provision.ssh.fleet import Fleet
from provision.text import format_workers


@dataclass
class Cancelled:
    attempts: list[str] = field(default_factory=list)
    withdrawn: list[Then] = field(default_factory=list)
    pending: list[Then] = field(default_factory=list)  # These will still end the slice.
    between_slices: bool = False  # The recovery may have left a request, or a slice that is being created.


def cancel(ctx: Context, store: JobStore, wanted: str | None, *, everything: bool = False) -> Cancelled:
    recovering = store.pending()
    if recovering and wanted and not recovering.is_named_by(wanted):
        recovering = None
    try:
        fleet, attempts = listing(ctx)
    except TpuvmError as error:
        if recovering and _is_between_slices(ctx, error):
            store.cancel()
            return Cancelled([str(recovering)], between_slices=True)
        error.left = error.left or "nothing was cancelled"
        raise
    if recovering:
        # The watcher may have begun another attempt since the listing, but begins none from here on.
        store.cancel()
        attempts = detached.listing(fleet, ctx.events)
    chosen = choose(ctx, attempts, wanted, recovering, everything=everything)
    # Every --then goes first, as one of them may be waiting for just these jobs to end.
    withdrawn = _withdraw_thens(fleet, chosen)
    running = [attempt for attempt in chosen if attempt.is_running]
    unreached = {attempt.id: _end(ctx, fleet, attempt) for attempt in running}
    for attempt_id, workers in unreached.items():
        if workers:
            raise TpuvmError(
                f"{format_workers(workers)} could not be reached, so the job {attempt_id} may still be running there",
                left="it was ended on the other workers" + (", and --then is withdrawn" if withdrawn else ""),
                hint=f"`tpuvm cancel {ctx.name} {attempt_id}` ends it there, once that answers again",
            )
    cancelled = {attempt.id for attempt in running}
    if recovering:
        cancelled.add(str(recovering))
    return Cancelled(sorted(cancelled), withdrawn, then.pending(fleet))


def choose(
    ctx: Context, attempts: list[Attempt], wanted: str | None, recovering: AttemptId | None, *, everything: bool
) -> list[Attempt]:
    """The attempts to end, or whose --then to withdraw."""
    running = [one for one in attempts if one.is_running]
    waiting = [one for one in attempts if not one.is_running and one.then and one.then.can_be_withdrawn]
    if everything and not wanted:
        return [*running, *waiting]
    if recovering:
        own = [one for one in attempts if one.job_id == recovering.job]
        return own if wanted else [*own, *(one for one in waiting if one not in own)]
    if wanted:
        return select(ctx, attempts, wanted)
    if len(running) > 1:
        ids = ", ".join(one.id for one in running)
        raise BadInput(f"{len(running)} jobs are running: {ids}", hint="name one, or add --all")
    return [*running, *waiting]


def _withdraw_thens(fleet: Fleet, attempts: list[Attempt]) -> list[Then]:
    withdrawn = []
    for attempt in attempts:
        if attempt.then and attempt.then.can_be_withdrawn:
            outcome = detached.withdraw_then(fleet, attempt)
            if outcome and outcome.state == "withdrawn":
                withdrawn.append(outcome)
    return withdrawn


def _end(ctx: Context, fleet: Fleet, attempt: Attempt) -> list[int]:
    """Returns the workers that could not be told."""
    try:
        return detached.end(fleet, attempt, ctx.events)
    except WorkerError as error:
        error.left = f"the job {attempt.id} may still be running"
        raise


def _is_between_slices(ctx: Context, error: TpuvmError) -> bool:
    """Whether Google says that there is no slice for the job to be running on, wherever a --zone has us look."""
    from provision.slices import lookup

    if ctx.binding is None:
        return isinstance(error, SliceLost)
    try:
        found = lookup.same_name_slices(ctx.cloud, ctx.ref, ctx.cloud.inventory(), None)
    except TpuvmError:
        return False
    return not any(group.ready for group in found)
