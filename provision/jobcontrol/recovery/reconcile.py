"""One step of a job's recovery: observe, decide, act. The record is saved after each, so a step can be repeated."""

from dataclasses import replace

from provision.errors import TpuvmError
from provision.execution.attached import Output
from provision.execution.attempt import JobState
from provision.jobcontrol import detached, exit_policy
from provision.jobcontrol.model import JobStatus
from provision.jobcontrol.recovery.decisions import Action, Observation, next_action, retryable_exits
from provision.jobcontrol.recovery.monitor import Monitor, RecoveryEnded
from provision.jobcontrol.recovery.observe import loss_behind, observe
from provision.jobcontrol.recovery.record import JobRecord, Step
from provision.jobcontrol.recovery.restore import restore
from provision.slices import cost
from provision.workers.connect import connected


class NotRecovered(TpuvmError):
    """The job is left without a result. `action` says why."""

    def __init__(self, action: Action, message: str, *, hint: str, left: str) -> None:
        super().__init__(message, hint=hint, left=left)
        self.action = action


def reconcile(monitor: Monitor, output: Output | None = None) -> JobStatus:
    try:
        return act(monitor, observe(monitor, output))
    except RecoveryEnded as ended:
        return act(monitor, ended.seen)


def act(monitor: Monitor, seen: Observation) -> JobStatus:
    record = monitor.record
    action = next_action(record, seen)
    match action:
        case Action.WAIT:
            if seen.attempt:
                return JobStatus.of(seen.attempt)
        case Action.START:
            try:
                start_attempt(monitor)
            except TpuvmError as error:
                if loss := loss_behind(monitor, error):
                    return act(monitor, monitor.observation(loss=loss))
        case Action.RESTORE:
            restore(monitor)
            monitor.advance(Step.START)
        case Action.RETRY_AFTER_LOSS:
            assert seen.loss
            record.preemptions += 1
            _begin_next_attempt(monitor, seen.loss.describe(monitor.ctx.title))
        case Action.RETRY_AFTER_CRASH:
            assert seen.attempt
            record.crashes += 1
            _begin_next_attempt(monitor, seen.attempt.describe())
        case Action.FINISH:
            assert seen.attempt
            monitor.store.discard()
            return JobStatus.of(seen.attempt)
        case _:
            raise _give_up(monitor, action, seen) from None
    return status_of(record)


def status_of(record: JobRecord) -> JobStatus:
    state = JobState.RUNNING if record.step is Step.FOLLOW else JobState.RECOVERING
    return JobStatus(record.id, state, record.attempt)


def start_attempt(monitor: Monitor) -> None:
    """Start the attempt, unless the workers have it, as they do if the last watcher died just after starting it."""
    ctx, record = monitor.ctx, monitor.record
    fleet = connected(ctx)
    attempts = detached.listing(ctx)[1]
    if all(attempt.attempt_id != record.attempt_id for attempt in attempts):
        policy = replace(exit_policy.prepare(ctx, fleet, record.spec), retryable=retryable_exits(record))
        monitor.check()
        detached.start(ctx, fleet, record.attempt_id, record.spec, policy)
    monitor.advance(Step.FOLLOW)


def _begin_next_attempt(monitor: Monitor, why: str) -> None:
    record = monitor.record
    record.attempt += 1
    monitor.failed_starts = 0
    monitor.advance(Step.RESTORE)
    monitor.ctx.events.warning(
        f"Attempt {record.attempt - 1} is over: {why}. Getting ready for attempt {record.attempt}."
    )


def _give_up(monitor: Monitor, action: Action, seen: Observation) -> NotRecovered:
    record = monitor.record
    hint = ""
    if action is Action.PAUSE:
        monitor.advance(Step.PAUSED)
        hint = f"if that was a preemption, `tpuvm run {record.slice_name} --recover` brings the job back"
    else:
        monitor.store.discard()

    if action is Action.GIVE_UP_CANCELLED:
        why = "it was cancelled by `down`, `stop` or `cancel`"
    elif action is Action.GIVE_UP_LIFETIME_OVER:
        why = "max_lifetime is over"
    elif action is Action.GIVE_UP_TOO_MANY_PREEMPTIONS:
        why = f"it has lost its slice {record.preemptions + 1} times, which is past --max-preemptions"
    else:
        assert seen.loss
        why = seen.loss.describe(monitor.ctx.title)
    left = cost.what_is_left(monitor.ctx.cloud, monitor.ctx.ref)[0]
    return NotRecovered(action, f"the job {record.id} is not brought back: {why}", hint=hint, left=left)
