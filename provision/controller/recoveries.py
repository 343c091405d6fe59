"""`run --recover --controller cloud`, and the commands that concern a job which a controller is recovering."""

import base64
import contextlib
import json
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from provision.context.context import Context
from provision.controller import vms
from provision.controller.model import Choice, ControllerGone, Work
from provision.errors import BadInput, TpuvmError
from provision.execution.attached import Output
from provision.execution.ids import AttemptId
from provision.jobcontrol import service
from provision.jobcontrol.model import JobSpec
from provision.jobcontrol.service import NewOutput
from provision.jobcontrol.store import JobStore
from provision.state import home
from provision.state.scratch import scratch_folder

if TYPE_CHECKING:
    from provision.cloud.gce.controller_vms import ControllerVm
    from provision.controller.session import Session
    from provision.jobcontrol.recovery.record import JobRecord

_ANSWER_SECONDS = 30


@dataclass(frozen=True)
class HandedJob:
    id: str
    vm: "ControllerVm"


@dataclass(frozen=True)
class Result:
    exit_code: int | None
    exit_codes: dict[int, int | None]
    reason: str | None  # It says why the job did not succeed.


def _controller(ctx: Context) -> "ControllerVm | None":
    vm = vms.find_own(ctx)
    return vm if vm and vm.purpose.get("work") == Work.RECOVERY else None


def in_cloud(ctx: Context, spec: JobSpec, choice: Choice) -> HandedJob | None:
    """The job as a controller has it, now or already. None means that it is for this machine to recover."""
    if choice.is_cloud:
        return _running(ctx, spec) or _submit(ctx, spec, choice)
    return _running(ctx, spec) if _may_have_one(ctx) else None


def _may_have_one(ctx: Context) -> bool:
    """A machine that has its own route to the slice, and has handed no job over, asks Google nothing."""
    ctx.check_name()
    return vms.is_expected(ctx) or not (JobStore.of_slice(ctx.name).pending() or ctx.known_route())


def _job_of(ctx: Context, session: "Session", **limits: Any) -> dict[str, Any] | None:
    """The controller's job. A hand-over that was cut short has left a copy here, and two must not recover one job."""
    job: dict[str, Any] | None = session.call("job", **limits)
    store = JobStore.of_slice(ctx.name)
    if job and (stored := store.pending()) and stored.job == job["id"]:
        # While the lock is held, the hand-over is still going on.
        with contextlib.suppress(BadInput), store.watcher_lock(BadInput("the job is being handed over")):
            store.discard()
    return job


def _running(ctx: Context, spec: JobSpec) -> HandedJob | None:
    """The job that the name's controller has, if it has one. Another command than that job's is refused."""
    if (vm := _controller(ctx)) is None:
        return None
    from provision.controller.session import Session

    with contextlib.suppress(ControllerGone), Session(ctx, vm) as session:
        if job := _job_of(ctx, session):
            if spec.argv not in ([], job["argv"]):
                raise BadInput(
                    f"{ctx.title} has a job, {job['id']}, which {vm.describe()} is recovering",
                    hint=f"`tpuvm run {ctx.name} --recover` follows it, and `tpuvm cancel {ctx.name}` ends it",
                )
            return HandedJob(job["id"], vm)
    return None


def _submit(ctx: Context, spec: JobSpec, choice: Choice) -> HandedJob:
    """Start a job on a controller, or hand over the one that this machine has stored."""
    from provision.controller.handover import check_settings
    from provision.jobcontrol.recovery import snapshot, start, watcher
    from provision.jobcontrol.recovery.record import Step

    store = JobStore.of_slice(ctx.name)
    hint = f"end that command, and `tpuvm run {ctx.name} --recover --controller cloud` hands its job over"
    is_watched = BadInput(f"another `run --recover` is watching {ctx.title}", hint=hint)
    if store.background_watcher() and (record := store.load()):  # A refusal leaves that watcher undisturbed.
        check_settings(record.pinned.spec)
        start.check_can_take_up(ctx, record, spec)
    with watcher.background_stopped(ctx, store), store.watcher_lock(is_watched):
        record = store.load()
        if record and not (record.step is Step.PAUSED and spec.argv):
            check_settings(record.pinned.spec)
            start.take_up(ctx, store, record, spec)
            return _hand_over(ctx, store, record, choice)
        if not spec.argv:
            raise BadInput(f"{ctx.title} has no job to take up", hint="give a command after `--`")
        check_settings(ctx.spec)
        try:
            return _hand_over(ctx, store, snapshot.take(ctx, store, spec), choice)
        finally:
            store.discard()


def for_travel(ctx: Context, record: "JobRecord") -> "JobRecord":
    """The record with all that it would otherwise read on this machine, and with no path of this machine in use."""
    from provision.operations.up import inputs
    from provision.slices.orders import with_key
    from provision.spec.names import default_login

    pinned = record.pinned
    spec, tree = pinned.spec, pinned.tree
    resolved = inputs.resolve(ctx, spec, inputs.Options(force=True), pinned)
    for playbook in spec.playbooks:
        if tree is None or not playbook.is_relative_to(tree.root):
            message = f"the playbook {playbook} is not among the synced files, so the controller would not have it"
            raise BadInput(message, hint="move it into the workdir")
    login = spec.ssh_user or default_login()
    # The user's own key goes on each new slice too, so that `ssh` and `pull` go on working.
    spec = spec.replace(
        project=ctx.cloud.project, owner=ctx.owner, ssh_user=login, metadata=with_key(spec.metadata, login)
    )
    settings = spec.model_dump(mode="json", exclude_defaults=True, exclude={"workdir", "env_file", "files"})
    if tree:
        settings["playbooks"] = [str(path.relative_to(tree.root.parent)) for path in spec.playbooks]
    snapshot = replace(
        record.snapshot,
        settings=settings,
        tree=replace(tree, root=Path(tree.folder)) if tree else None,
        user_files=resolved.user_files,
        versions=resolved.blueprint.versions,
    )
    return replace(record, snapshot=snapshot)


def _hand_over(ctx: Context, store: JobStore, record: "JobRecord", choice: Choice) -> HandedJob:
    from provision.controller.handover import hand_over
    from provision.jobcontrol.recovery import record_format
    from provision.jobcontrol.recovery.record import Step
    from provision.workers.routes import find_login

    spec, travelling = record.pinned.spec, for_travel(ctx, record)
    if record.step is Step.FOLLOW and find_login(ctx, spec.metadata, register=False).through_os_login:
        raise BadInput(
            "under OS Login a controller has its own login, so it cannot take over an attempt that runs under yours",
            hint=f"`tpuvm cancel {ctx.name}` ends the job; then start it again with --controller cloud",
        )

    def give(session: "Session") -> None:
        with scratch_folder() as scratch:
            home.write_atomically(scratch / "ledger.json", json.dumps(record_format.encode(travelling)))
            if tree := record.snapshot.tree:
                shutil.copytree(tree.root, scratch / "code" / tree.folder, symlinks=True)
            session.call("take_recovery", upload=session.upload(scratch), may_outrank=ctx.yes)
        ctx.events.status(session.vm.name, "starting the job")
        try:
            session.call("await_start", listener=lambda message: None)
        except KeyboardInterrupt:
            store.discard()  # The controller has the job now, and two must not recover it.
            raise

    zones = list(dict.fromkeys([*([ctx.binding.zone] if ctx.binding else []), *spec.zones]))
    vm, _ = hand_over(ctx, Work.RECOVERY, spec, zones, choice, give)
    store.discard()
    return HandedJob(record.id, vm)


class _Relay:
    """Passes output on. After a lost connection the controller sends it from the start, and no byte is shown twice."""

    def __init__(self, new_output: NewOutput) -> None:
        self._new_output = new_output
        self._attempt = -1
        self._output: Output | None = None
        self._is_current = False
        self._shown: dict[int, int] = {}
        self._heard: dict[int, int] = {}

    def __call__(self, message: dict[str, Any]) -> None:
        if "begin" in message:
            if message["attempt"] > self._attempt:
                self._attempt, self._output, self._shown = message["attempt"], self._new_output(message["begin"]), {}
            self._is_current, self._heard = message["attempt"] == self._attempt, {}
        elif self._output and self._is_current:
            worker, stream, text = message["output"]
            chunk, start = base64.b64decode(text), self._heard.get(worker, 0)
            shown = self._shown.get(worker, 0)
            self._heard[worker] = start + len(chunk)
            if start + len(chunk) > shown or not chunk:
                self._shown[worker] = max(shown, start + len(chunk))
                self._output(worker, stream, chunk[max(0, shown - start) :])


def follow(ctx: Context, job: HandedJob, new_output: NewOutput) -> Result:
    from provision.controller.session import Session

    try:
        with Session(ctx, job.vm) as session:
            result = session.call("follow", listener=_Relay(new_output))
    except ControllerGone:
        return _result_without_controller(ctx, job, new_output)
    codes = {int(worker): code for worker, code in result["exit_codes"].items()}
    return Result(result["exit_code"], codes, result["reason"])


def _result_without_controller(ctx: Context, job: HandedJob, new_output: NewOutput) -> Result:
    """A short job can be over, and its controller gone, before anybody follows it."""
    store = JobStore.of_slice(ctx.name)
    last = service.wait(ctx, store, service.status(ctx, store, job.id), new_output)
    reason = f"the job {last.id} ended: {last.describe()}" if last.exit_reason else None
    return Result(last.exit_code, dict(last.exit_codes), reason)


@contextlib.contextmanager
def _session_with_job(ctx: Context) -> "Iterator[Session | None]":
    # With --outputs, the record alone is asked for.
    vm = _controller(ctx) if _may_have_one(ctx) and "outputs" not in ctx.settings.flags else None
    if vm is None:
        yield None
        return
    from provision.controller.session import Session

    vms.remember(ctx, vm)
    with Session(ctx, vm, seconds=_ANSWER_SECONDS) as session:
        try:
            job = _job_of(ctx, session, timeout=2 * _ANSWER_SECONDS)
        except ControllerGone:
            job = None
        except TpuvmError as error:
            ctx.events.warning(f"Asking the slice itself, as {error.message}.")
            job = None
        yield session if job else None


def forward(ctx: Context, verb: str, words: list[str]) -> int | None:
    """Run `jobs`, `logs` or `cancel` on the controller, which alone knows how the recovery stands.

    Returns the exit code, or None if no controller has a job of this name.
    """
    with _session_with_job(ctx) as session:
        if session is None:
            return None
        code = session.run_tpuvm([verb, ctx.name, *words])
    if code == 255:  # This is ssh's own code.
        raise TpuvmError("the connection to the controller dropped", hint="try again")
    return code


def pending(ctx: Context) -> AttemptId | None:
    """The current attempt of the job that is to be recovered, by this machine or by a controller."""
    with _session_with_job(ctx) as session:
        if session is None:
            return JobStore.of_slice(ctx.name).pending()
        text = session.call("pending")
        return AttemptId.parse(text) if text else None


def cancel(ctx: Context, job_id: str) -> bool:
    """End a job and its recovery, wherever that is. Returns whether it was between two slices."""
    with _session_with_job(ctx) as session:
        if session is None:
            return service.cancel(ctx, JobStore.of_slice(ctx.name), job_id).between_slices
        return bool(session.call("cancel_recovery", job_id=job_id))


def end_after_stop(ctx: Context) -> None:
    if vms.is_expected(ctx) and (vm := _controller(ctx)):
        with ctx.events.phase("Controller"):
            vms.remove(ctx, vm)
