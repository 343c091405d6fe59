"""Begin a job that is to be recovered, or take up the one that is stored. The caller holds the watcher's lock."""

from provision.context.context import Context
from provision.errors import BadInput, TpuvmError, refuse
from provision.jobcontrol.model import JobSpec, JobStatus
from provision.jobcontrol.recovery import reconcile, snapshot
from provision.jobcontrol.recovery.monitor import Monitor, RecoveryEnded
from provision.jobcontrol.recovery.record import JobRecord, Step
from provision.jobcontrol.store import JobStore
from provision.spec.secrets import sync_problems
from provision.ssh.failures import Unreachable


def begin(ctx: Context, store: JobStore, spec: JobSpec) -> JobStatus:
    record = store.load()
    # A paused job comes back only when asked for with no command. A command is a new job, with today's code.
    if record and not (record.step is Step.PAUSED and spec.argv):
        return take_up(ctx, store, record, spec)
    if not spec.argv:
        raise BadInput(f"{ctx.title} has no job to take up", hint="give a command after `--`")
    record = snapshot.take(ctx, store, spec)
    if ctx.cloud.caller.login_can_expire:
        ctx.events.warning(
            "Recovery uses your own Google login. If your organisation lets logins expire, a preempted job waits "
            "until you sign in again; a service account's login does not expire."
        )
    monitor = Monitor(ctx, store, record)
    monitor.advance(Step.START)
    try:
        reconcile.start_attempt(monitor)
    except RecoveryEnded as ended:
        return reconcile.act(monitor, ended.seen)
    except TpuvmError as error:
        if not isinstance(error, Unreachable):
            store.discard()
        raise
    return reconcile.status_of(record)


def check_can_take_up(ctx: Context, record: JobRecord, spec: JobSpec) -> None:
    if spec.argv not in ([], record.spec.argv):
        raise BadInput(
            f"{ctx.title} has a job, {record.attempt_id}, whose recovery is not over",
            hint=f"`tpuvm run {ctx.name} --recover` takes it up, and `tpuvm cancel {ctx.name}` ends it",
        )
    # A missing secret is reported now, and not when a new slice needs it.
    refuse(sync_problems(record.pinned.spec.sync_settings))


def take_up(ctx: Context, store: JobStore, record: JobRecord, spec: JobSpec) -> JobStatus:
    check_can_take_up(ctx, record, spec)
    ctx.events.notice(f"Taking up the job {record.attempt_id}, as it was launched.")
    if record.step is Step.PAUSED:
        record.attempt += 1
        record.step = Step.RESTORE
        store.save(record)
    return reconcile.status_of(record)
