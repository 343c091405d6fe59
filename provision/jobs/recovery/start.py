"""Begin a job that is to be recovered, or take one up, as the only watcher of its name."""

import contextlib
from collections.abc import Iterator

import filelock

from provision.context.target import Target
from provision.errors import BadInput, TpuvmError, refuse
from provision.jobs.recovery import record
from provision.jobs.recovery.record import JobRecord, Request
from provision.jobs.recovery.snapshot import freeze
from provision.jobs.recovery.watcher import Watcher
from provision.spec.secrets import sync_problems
from provision.ssh.failures import Unreachable
from provision.state import bindings


@contextlib.contextmanager
def only_watcher(target: Target) -> Iterator[None]:
    lock = filelock.FileLock(bindings.slice_folder(target.name) / "watcher.lock")
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        hint = f"`tpuvm logs {target.name} -f` follows its job, and `tpuvm cancel {target.name}` ends it"
        raise BadInput(f"another `run --recover` is watching {target.title}", hint=hint) from None
    try:
        yield
    finally:
        lock.release()


def begin(target: Target, request: Request) -> JobRecord:
    """The job that is being recovered, if there is one; else this one, with its first attempt started."""
    ledger = record.load(target.name)
    # A paused job comes back only when asked for with no command. A command is a new job, with today's code.
    if ledger and not (ledger.step == "paused" and request.argv):
        if request.argv not in ([], ledger.request.argv):
            raise BadInput(
                f"{target.title} has a job, {ledger.job_id}, whose recovery is not over",
                hint=f"`tpuvm run {target.name} --recover` takes it up, and `tpuvm cancel {target.name}` ends it",
            )
        refuse(sync_problems(ledger.pinned.spec.supplies))  # now, and not when a new slice needs them
        target.events.notice(f"Taking up the job {ledger.job_id}, as it was launched.")
        if ledger.step == "paused":
            ledger.attempt += 1
            ledger.advance("restore")
        return ledger
    if not request.argv:
        raise BadInput(f"{target.title} has no job to take up", hint="give a command after `--`")
    ledger = freeze(target, request)
    if target.cloud.caller.login_can_expire:
        target.events.warning(
            "Recovery uses your own Google login. If your organisation lets logins expire, a preempted job waits "
            "until you sign in again; a service account's login does not expire."
        )
    try:
        Watcher(target, ledger).start()
    except TpuvmError as error:
        if not isinstance(error, Unreachable):
            record.discard(target.name)
        raise
    return ledger
