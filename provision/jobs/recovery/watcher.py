"""The process that recovers one job, by taking reconcile steps until the job is over."""

import contextlib
import functools
import subprocess
import sys
from collections.abc import Callable

from provision.context.context import Context
from provision.errors import TpuvmError
from provision.execution.attached import Output
from provision.jobs.model import JobStatus
from provision.jobs.recovery.monitor import Monitor, RecoveryEnded
from provision.jobs.recovery.reconcile import NotRecovered, reconcile
from provision.jobs.store import JobStore

_RETRY_SECONDS = 5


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
    except NotRecovered:
        raise
    except TpuvmError as error:
        error.hint = f"{error.hint}\n`tpuvm run {record.slice_name} --recover` takes the job up again".strip()
        raise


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
    ctx.events.notice(
        f"Process {process.pid} watches it from this machine, which has to stay on. Its log: {store.watcher_log}"
    )
