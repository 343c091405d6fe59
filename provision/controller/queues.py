"""A name's queue, wherever its controller is. The command line and the Python API come here for it."""

import base64
import contextlib
import shutil
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, Any

from provision.context.context import Context
from provision.controller import vms
from provision.controller.model import Choice, ControllerGone, Work
from provision.errors import BadInput, TpuvmError
from provision.polling import Wait, polls
from provision.scheduler import service
from provision.scheduler.folder import QueueFolder
from provision.scheduler.local import LocalQueue
from provision.scheduler.model import LogChunk, Queue, QueuedJob, QueueStatus, Request

if TYPE_CHECKING:
    from provision.cloud.gce.controller_vms import ControllerVm
    from provision.scheduler.submission import Submission

_LEAVING_SECONDS = 120
_LOOK_SECONDS = 60
_END_SECONDS = 240  # Running jobs get their time to save.


class CloudQueue:
    """A queue whose folder and controller are on a VM."""

    def __init__(self, ctx: Context, vm: "ControllerVm", seconds: float | None = None) -> None:
        from provision.controller.session import REBOOT_SECONDS, Session

        self._ctx = ctx
        self.vm = vm
        self._session = Session(ctx, vm, seconds=REBOOT_SECONDS if seconds is None else seconds)
        self.close = weakref.finalize(self, self._session.close)

    def has_work(self) -> bool:
        """False before it is given any, and once it is deleting itself, when all that it had is in the record."""
        with contextlib.suppress(ControllerGone):
            return bool(self._session.call("hello", timeout=_LOOK_SECONDS)["has_work"])
        return False

    def add(self, submission: Path) -> None:
        self._session.call("add", upload=self._session.upload(submission))

    def status(self) -> QueueStatus:
        try:
            return QueueStatus.from_stored(self._session.call("status", timeout=_LOOK_SECONDS))
        except ControllerGone as gone:
            recorded = service.find_recorded(vms.context_of(self._ctx, self.vm))
            if recorded and (status := recorded.status()).is_over:
                return status
            gone.hint = f"`tpuvm queue {self.vm.serves}` shows its last record; `tpuvm ls` shows any slice that is left"
            raise

    def cancel(self, ids: list[str]) -> None:
        self._session.call("cancel", ids=ids)

    def read_log(self, attempt_id: str, offsets: dict[int, int]) -> list[LogChunk]:
        chunks: list[Any] = self._session.call("read_log", attempt_id=attempt_id, offsets=offsets)
        return [LogChunk(worker, end, base64.b64decode(content)) for worker, end, content in chunks]

    def end(self) -> None:
        """A controller that answers gives its jobs time to save, and records them. It is deleted either way."""
        try:
            if self.has_work():
                self._session.call("end", timeout=_END_SECONDS)
        except ControllerGone:
            pass
        except TpuvmError as error:
            self._ctx.events.warning(f"The jobs get no time to save, as {error.message}.")
        vms.remove(self._ctx, self.vm)
        self.close()

    def await_deletion(self) -> None:
        """For a queue that is over. Another `submit` may still keep its controller."""
        self.close()
        with Wait("the controller to delete itself"):
            for _ in polls(_LEAVING_SECONDS, longest=2):
                if vms.api(self._ctx).refresh(self.vm) is None:
                    return


def _is_running_here(queue: Queue | None) -> bool:
    with contextlib.suppress(TpuvmError):
        return isinstance(queue, LocalQueue) and not queue.folder.status().is_over
    return True  # Its files are damaged, which the caller is to find out.


def _controller(ctx: Context) -> "ControllerVm | None":
    vm = vms.find_own(ctx)
    if vm is None and not (ctx.named or ctx.binding or ctx.settings.config):
        # The default name comes from the folder that the user stands in, and means nothing on another machine.
        with contextlib.suppress(TpuvmError):
            own = [
                one for one in vms.listed(ctx)[0] if one.owner == ctx.owner and one.purpose.get("work") == Work.QUEUE
            ]
            if len(own) == 1:
                ctx.events.notice(f"Your one queue in the cloud is {own[0].serves!r}.")
                return own[0]
            if own:
                ctx.events.notice(f"Your queues in the cloud: {', '.join(one.serves for one in own)}. Name one.")
    return vm if vm and vm.purpose.get("work") == Work.QUEUE else None


def find(ctx: Context, *, to_change: bool = False, always_look: bool = False) -> Queue | None:
    """The name's queue, if it has a controller or a folder here.

    Unless `always_look`, Google is not asked about a name whose slice this machine uses. A controller that does not
    answer is an error only `to_change` the queue, since the record can be read without it.
    """
    here = service.find(ctx)
    if _is_running_here(here) or not (always_look or vms.is_expected(ctx) or ctx.known_route() is None):
        return here
    if (vm := _controller(ctx)) is None:
        return here
    vms.remember(ctx, vm)
    queue = CloudQueue(ctx, vm)
    try:
        return queue if queue.has_work() else None
    except TpuvmError as error:
        if to_change:
            raise
        ctx.events.warning(f"Reading the record in `outputs`, as {error.message}.")
        return None


def submit(ctx: Context, request: Request, choice: Choice) -> tuple[list[QueuedJob], bool]:
    """The jobs, and whether their controller is in the cloud."""
    is_running_here = _is_running_here(service.find(ctx))
    if choice.is_cloud and is_running_here:
        raise BadInput(
            f"the queue {ctx.title} is running with its controller on this machine",
            hint="drop --controller cloud to join it, or submit under another name",
        )
    if choice.is_cloud:
        from provision.controller.handover import check_settings

        if not ctx.spec.outputs and (vm := vms.find_own(ctx)):
            _take_outputs_from(ctx, vm)
        check_settings(ctx.spec)
    vm = None if is_running_here else vms.find_own(ctx)
    joins = vm is not None and vm.purpose.get("work") == Work.QUEUE
    if vm and joins and choice.place == "here":
        if CloudQueue(ctx, vm).has_work():
            message = f"the queue {ctx.title} is running on {vm.describe()}"
            raise BadInput(message, hint="drop --controller here to join it, or submit under another name")
        joins = False
    if not (choice.is_cloud or joins):
        return service.submit(ctx, request), False
    return _submit_to_cloud(ctx, request, choice, vm), True


def _take_outputs_from(ctx: Context, vm: "ControllerVm") -> None:
    if not ctx.spec.outputs and vm.purpose.get("outputs"):
        ctx.settings.flags["outputs"] = vm.purpose["outputs"]
        ctx.settings.load()


def _submit_to_cloud(ctx: Context, request: Request, choice: Choice, vm: "ControllerVm | None") -> list[QueuedJob]:
    from provision.controller.handover import check_fits, check_settings, hand_over
    from provision.controller.session import Session

    if vm:
        _take_outputs_from(ctx, vm)
        check_fits(ctx, vm, Work.QUEUE, ctx.spec)
    check_settings(ctx.spec)

    def to_controller(ctx: Context, prepared: "Submission") -> None:
        def give(session: Session) -> None:
            upload = session.upload(prepared.path)
            try:
                session.call("add", upload=upload)
                with contextlib.suppress(TpuvmError):  # The jobs are safe, whatever becomes of this question.
                    status = QueueStatus.from_stored(session.call("status", timeout=_LOOK_SECONDS))
                    service.tell_of_others(ctx, status, prepared.jobs)
            except KeyboardInterrupt:
                raise service.interrupted_error(ctx, "the controller may have taken the jobs all the same") from None

        hand_over(ctx, Work.QUEUE, prepared.spec, prepared.zones, choice, give)

    jobs = service.submit(ctx, request, to_controller, joins_elsewhere=vm is not None)
    if service.find(ctx):
        # An earlier queue that ended here would hide this one's record.
        shutil.rmtree(QueueFolder.of_name(ctx.name).path, ignore_errors=True)
    service.remember_ids(ctx.name, jobs)
    return jobs
