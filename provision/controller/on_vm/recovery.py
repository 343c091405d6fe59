"""`run --recover` on the controller: take the job over, see it to its end, and tell a user how it goes."""

import base64
import contextlib
import json
import os
import shutil
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from provision.cloud.states import IN_QUEUE, State
from provision.context.context import Context
from provision.controller.model import ControllerGone
from provision.controller.on_vm.folder import ControllerFolder
from provision.errors import BadInput, SliceLost, TpuvmError
from provision.execution.attached import Output
from provision.jobcontrol import service
from provision.jobcontrol.recovery import record_format
from provision.jobcontrol.recovery.monitor import Monitor, RecoveryEnded
from provision.jobcontrol.recovery.record import JobRecord, Step
from provision.jobcontrol.recovery.watcher import watch
from provision.jobcontrol.store import JobStore
from provision.operations.down import down
from provision.operations.up.apply import up
from provision.operations.up.inputs import Options
from provision.polling import polls
from provision.slices import lookup
from provision.state import home

Stored = dict[str, Any]
Send = Callable[[Stored], None]
_LIFETIME_OVER = "the controller's lifetime is over, so the job is no longer recovered"


def _unheard(worker: int, stream: str, chunk: bytes) -> None:
    pass


def rebased(record: JobRecord, code: Path) -> JobRecord:
    """The record with its paths, which travel relative to the copy of the code, made whole again."""
    snapshot = record.snapshot
    tree = replace(snapshot.tree, root=code / snapshot.tree.root) if snapshot.tree else None
    settings = {
        **snapshot.settings,
        "workdir": str(tree.root) if tree else None,
        "playbooks": [str(code / path) for path in snapshot.settings.get("playbooks", [])],
    }
    return replace(record, snapshot=replace(snapshot, tree=tree, settings=settings))


class Recovery:
    def __init__(self, ctx: Context, folder: ControllerFolder) -> None:
        self._ctx = ctx
        self._folder = folder
        self._store = JobStore.of_slice(ctx.name)
        self._job = folder.path / "job.json"  # It outlasts the store, which is emptied when the job is over.
        self._joined = folder.path / "joined"
        self._result = folder.path / "result.json"

    def was_given(self) -> bool:
        return self._job.exists()

    def is_over(self) -> bool:
        return self._result.exists()

    def job(self) -> Stored | None:
        return json.loads(self._job.read_text()) if self.was_given() and not self.is_over() else None

    def take(self, upload: Path, *, may_outrank: bool) -> None:
        if self.is_over():
            raise ControllerGone("the controller has finished its job")
        record = record_format.decode(json.loads((upload / "ledger.json").read_text()))
        if job := self.job():
            if job["id"] != record.id:
                raise BadInput(f"the controller is recovering the job {job['id']} already")
            return
        code = self._store.reset()
        if (upload / "code").exists():
            # The upload stays whole, in case this is cut short and asked for again.
            shutil.copytree(upload / "code", code, symlinks=True, copy_function=os.link)
        self._store.save(rebased(record, code))
        home.write_atomically(self._job, json.dumps({"id": record.id, "argv": record.spec.argv, "yes": may_outrank}))

    def run(self) -> None:
        job = self.job()
        if job is None:
            return
        self._ctx.yes = job["yes"]
        with self._store.watcher_lock(BadInput("another process is recovering the job")):
            monitor = service.monitor(self._ctx, self._store, job["id"])
            try:
                if monitor is None:  # It was cancelled, or ended just before a restart.
                    last = service.status(self._ctx, self._store, job["id"]).attempts[-1]
                else:
                    self._join(monitor)
                    last = watch(monitor, lambda worker_count: _unheard).attempts[-1]
            except TpuvmError as error:
                self._give_up(error.message, monitor.record if monitor else None, left=error.left)
                return
        reason = f"the job {last.id} ended: {last.describe()}" if last.exit_reason else None
        self._end({"exit_code": last.exit_code, "exit_codes": last.exit_codes, "reason": reason})

    def _join(self, monitor: Monitor) -> None:
        """The user made the slice. `up` gives it the controller's key and firewall rule, and installs nothing new."""
        if self._joined.exists() or monitor.record.step is Step.RESTORE:
            return
        options = Options(shared=monitor.record.spec.shared)
        with contextlib.suppress(RecoveryEnded, SliceLost):  # The watcher finds that out too, and acts on it.
            if monitor.find_loss() is None:
                monitor.with_retries(lambda: up(monitor.ctx, options, monitor.record.pinned))
        self._joined.touch()

    def wind_down(self) -> None:
        """An attempt that is running goes on."""
        if self.job():
            self._give_up(_LIFETIME_OVER, self._store.load())

    def _give_up(self, why: str, record: JobRecord | None, left: str = "") -> None:
        self._ctx.events.warning(why)
        if record and record.step is Step.RESTORE:
            with contextlib.suppress(TpuvmError):
                if self._withdraw_request():
                    left = "its request for a slice was withdrawn"
        self._end({"error": why, "left": left})

    def _withdraw_request(self) -> bool:
        """A request that was served later would be billed with no job on it."""
        group = lookup.find(self._ctx.cloud, self._ctx.ref)
        if group is None or group.state not in (*IN_QUEUE, State.CREATING):
            return False
        down(self._ctx, shared=False, approve=lambda plan: None)
        return True

    def _end(self, result: Stored) -> None:
        home.write_atomically(self._result, json.dumps(result))
        self._store.discard()

    def _outcome(self) -> Stored:
        result: Stored = json.loads(self._result.read_text())
        if "error" in result:
            raise TpuvmError(result["error"], left=result["left"])
        return result

    def await_start(self) -> None:
        """Return once the controller has reached the workers and the job runs, or once it needs a new slice."""
        for _ in polls(float("inf"), longest=0.5):
            if self.is_over():
                self._outcome()
                return
            with contextlib.suppress(FileNotFoundError):
                record = self._store.load()
                if record and (record.step is Step.RESTORE or (record.step is Step.FOLLOW and self._joined.exists())):
                    return

    def follow(self, send: Send) -> Stored:
        """Send the output of each attempt, and return the job's result."""
        job_id, number = json.loads(self._job.read_text())["id"], -1

        def new_output(worker_count: int) -> Output:
            send({"begin": worker_count, "attempt": number})
            return lambda worker, stream, chunk: send({"output": [worker, stream, base64.b64encode(chunk).decode()]})

        while True:
            was_over = self.is_over()
            with contextlib.suppress(TpuvmError):  # There may be no slice just now.
                ctx = self._folder.context(self._ctx.events)  # A new slice may be in another zone.
                for attempt in service.status(ctx, self._store, job_id).attempts:
                    if attempt.attempt_id.number > number:
                        number = attempt.attempt_id.number
                        service.logs(ctx, attempt, new_output, follow=True)
            if was_over:
                return self._outcome()
            time.sleep(1 if self._store.pending() is None else 3)
