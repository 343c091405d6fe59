"""The process that recovers one job, by taking reconcile steps until the job is over."""

import contextlib
import functools
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator

from provision.context.context import Context
from provision.errors import Interrupted, TpuvmError
from provision.execution.attached import Output
from provision.jobcontrol.model import JobStatus
from provision.jobcontrol.recovery.monitor import Monitor, RecoveryEnded
from provision.jobcontrol.recovery.reconcile import NotRecovered, reconcile
from provision.jobcontrol.recovery.record import Step
from provision.jobcontrol.store import JobStore
from provision.polling import polls
from provision.slices import cost

_RETRY_SECONDS = 5
_START_SECONDS = 10
_STOP_SECONDS = 60


def watch(monitor: Monitor, new_output: Callable[[int], Output]) -> JobStatus:
    record, settings = monitor.record, monitor.ctx.spec
    assert settings.accelerator
    worker_count = settings.accelerator.workers * settings.slices
    output_of_attempt = functools.cache(lambda number: new_output(worker_count))
    try:
        # If the recovery ends during one of these waits, the next step finds that out too, and acts on it.
        with contextlib.suppress(RecoveryEnded):
            # Credentials that are loaded now are renewed through an expired login, which a first load is not.
            monitor.with_retries(lambda: monitor.ctx.cloud.caller)
        while True:
            step_before = record.step
            status = reconcile(monitor, output_of_attempt(record.attempt))
            if status.is_over:
                return status
            if record.step is step_before:
                with contextlib.suppress(RecoveryEnded):
                    monitor.pause(_RETRY_SECONDS)
    except (KeyboardInterrupt, Interrupted):
        if record.step is Step.FOLLOW:
            raise
        raise _interrupted_between_attempts(monitor) from None
    except NotRecovered:
        raise
    except TpuvmError as error:
        error.hint = f"{error.hint}\n`tpuvm run {record.slice_name} --recover` takes the job up again".strip()
        raise


def _interrupted_between_attempts(monitor: Monitor) -> Interrupted:
    ctx = monitor.ctx
    slice_left = cost.what_is_left(ctx.cloud, ctx.ref)[0]
    return Interrupted(
        "interrupted",
        left=f"the job {monitor.record.id} is kept, but is no longer being brought back; {slice_left}",
        hint=f"`tpuvm run {ctx.name} --recover` takes it up; `tpuvm down {ctx.name}` drops it, with any slice",
    )


def start_in_background(ctx: Context, store: JobStore) -> None:
    command = [sys.executable, "-P", "-m", "provision", "run", ctx.name, "--recover"]
    with open(store.watcher_log, "a") as log:
        process = subprocess.Popen(
            command,
            env=ctx.cloud_config.child_env(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=log,
            start_new_session=True,
        )
    store.note_background_watcher(process.pid)
    for _ in polls(_START_SECONDS, first=0.1, clock=ctx.clock):
        if process.poll() is not None or store.is_watched():
            break
    if process.poll() is not None and store.pending() and not store.is_watched():
        raise TpuvmError(
            f"the job's watcher exited at once; {store.watcher_log} tells why",
            left=f"the job {store.pending()} is kept, but nothing is watching it",
            hint=f"`tpuvm run {ctx.name} --recover` takes it up, and `tpuvm cancel {ctx.name}` ends it",
        )
    ctx.events.notice(
        f"Process {process.pid} watches it from this machine, which has to stay on. Its log: {store.watcher_log}"
    )


@contextlib.contextmanager
def background_stopped(ctx: Context, store: JobStore) -> Iterator[None]:
    """End the watcher that `--detach` started, if there is one. It is started again if the job is still here after."""
    pid = store.background_watcher()
    if pid is None:
        yield
        return
    try:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
        for _ in polls(_STOP_SECONDS, first=0.1, longest=0.5):
            if not store.is_watched():
                break
        yield
    finally:
        if store.pending() and not store.is_watched():
            start_in_background(ctx, store)
