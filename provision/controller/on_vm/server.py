"""Answer one user's session: a request on each line of standard input. Each request is safe to repeat."""

import base64
import json
import shutil
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from provision.controller.model import REPLY_MARK, ControllerGone, Work
from provision.controller.on_vm.folder import ControllerFolder
from provision.controller.on_vm.queue import HostedQueue
from provision.errors import TpuvmError
from provision.events import Events
from provision.jobcontrol.store import JobStore

if TYPE_CHECKING:
    from provision.controller.on_vm.recovery import Recovery

_sending = threading.Lock()


def send(message: dict[str, Any]) -> None:
    with _sending:
        sys.stdout.buffer.write(REPLY_MARK + json.dumps(message).encode() + b"\n")
        sys.stdout.buffer.flush()


class SentEvents(Events):
    def notice(self, text: str) -> None:
        send({"notice": text})

    def warning(self, text: str) -> None:
        send({"warning": text})


class Requests:
    """A request names one of these methods. Later releases have to go on answering them as they are."""

    def __init__(self, folder: ControllerFolder) -> None:
        self._folder = folder
        self._ctx = folder.context(SentEvents())
        self._queue = HostedQueue(self._ctx, folder)

    @property
    def _recovery(self) -> "Recovery":
        from provision.controller.on_vm.recovery import Recovery

        return Recovery(self._ctx, self._folder)

    def hello(self) -> dict[str, Any]:
        self._folder.require_open()
        return {"build": self._folder.assignment.build, "has_work": self._queue.was_given()}

    def try_rights(self, settings: dict[str, Any], zone: str) -> None:
        from provision.controller.on_vm import rights
        from provision.spec.model import Spec

        own = self._ctx.spec
        spec = Spec.model_validate({**settings, "name": own.name, "project": own.project, "owner": own.owner})
        rights.require(self._ctx.with_snapshot(spec, self._ctx.events), self._folder.assignment.zone, zone)

    def close_if_idle(self) -> bool:
        duty = self._queue if self._folder.assignment.work is Work.QUEUE else self._recovery
        with self._folder.work_lock():
            if not duty.was_given() or duty.is_over():
                self._folder.close()
            return self._folder.is_closing()

    def _take(self, upload: str, take: Callable[[Path], None]) -> None:
        path = self._folder.upload(upload)
        with self._folder.work_lock():
            if not path.exists():
                return  # It was taken, and the reply was lost.
            try:
                self._folder.require_open()
                take(path)
            finally:
                shutil.rmtree(path, ignore_errors=True)

    def add(self, upload: str) -> None:
        self._take(upload, self._queue.add)

    def status(self) -> dict[str, Any]:
        if not self._queue.was_given():
            raise TpuvmError("the controller has been given no jobs")
        return self._queue.local.status().to_stored()

    def cancel(self, ids: list[str]) -> None:
        self._queue.local.cancel(ids)

    def read_log(self, attempt_id: str, offsets: dict[str, int]) -> list[list[Any]]:
        chunks = self._queue.local.read_log(attempt_id, {int(worker): offset for worker, offset in offsets.items()})
        return [[chunk.worker, chunk.end, base64.b64encode(chunk.content).decode()] for chunk in chunks]

    def end(self) -> None:
        with self._folder.work_lock():
            self._folder.close()
        if self._queue.was_given():
            self._queue.local.end()

    def take_recovery(self, upload: str, may_outrank: bool) -> None:
        self._take(upload, lambda path: self._recovery.take(path, may_outrank=may_outrank))

    def job(self) -> dict[str, Any] | None:
        return self._recovery.job()

    def pending(self) -> str | None:
        attempt_id = JobStore.of_slice(self._ctx.name).pending()
        return str(attempt_id) if attempt_id else None

    def cancel_recovery(self, job_id: str) -> bool:
        from provision.jobcontrol import service

        return service.cancel(self._ctx, JobStore.of_slice(self._ctx.name), job_id).between_slices

    def await_start(self) -> None:
        self._recovery.await_start()

    def follow(self) -> dict[str, Any]:
        return self._recovery.follow(send)


def answer(requests: Requests, line: bytes) -> dict[str, Any]:
    asked = json.loads(line)
    try:
        if (method := getattr(requests, asked["request"], None)) is None:
            raise TpuvmError("the controller's tpuvm is too old for that", hint="use the release that made it")
        return {"reply": method(**asked["arguments"])}
    except TpuvmError as error:
        sent = {"message": error.message, "hint": error.hint, "left": error.left, "exit_code": error.exit_code}
        return {"error": {**sent, "closing": isinstance(error, ControllerGone)}}


def main() -> None:
    folder = ControllerFolder()
    with folder.in_session():
        requests = Requests(folder)
        for line in sys.stdin.buffer:
            send(answer(requests, line))


if __name__ == "__main__":
    main()
