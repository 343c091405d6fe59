"""The controller's folder on its VM, which its main process and the sessions of users share.

assignment.json    what it is for
build/, venv/      tpuvm and its dependencies; `python` runs them
home/              tpuvm's own folder, with the queue or the recovery
incoming/          uploads that no request has taken yet
closing            it takes no more work
log
"""

import contextlib
import fcntl
import json
import os
from collections.abc import Iterator
from pathlib import Path

from provision.context.context import Context
from provision.controller.model import FOLDER, Assignment, ControllerGone
from provision.events import Events
from provision.polling import polls
from provision.state import bindings


class ControllerFolder:
    def __init__(self, path: Path | None = None) -> None:
        self.path = path or Path.home() / FOLDER
        self.log = self.path / "log"
        file = self.path / "assignment.json"
        self.assignment = Assignment.from_stored(json.loads(file.read_text()))
        self.installed_at = file.stat().st_mtime

    def context(self, events: Events) -> Context:
        """The VM's own environment says where Google is, and the VM acts there as its service account."""
        name, zone = self.assignment.name, self.assignment.zone
        if bindings.load(name) is None:
            project = os.environ["TPUVM_PROJECT"]
            bindings.save(bindings.Binding(name, False, project, zone, flags=self.assignment.settings))
        return Context.locate(name, Path(os.devnull), {}, False, events)

    def upload(self, name: str) -> Path:
        return self.path / "incoming" / name

    @contextlib.contextmanager
    def _locked(self, name: str, kind: int) -> Iterator[None]:
        with open(self.path / name, "a") as lock:
            fcntl.flock(lock, kind)
            yield

    def work_lock(self) -> contextlib.AbstractContextManager[None]:
        """Work is added, and the controller decides to close, only under this lock. So no work is left behind."""
        return self._locked("work.lock", fcntl.LOCK_EX)

    def is_closing(self) -> bool:
        return (self.path / "closing").exists()

    def close(self) -> None:
        (self.path / "closing").touch()

    def require_open(self) -> None:
        if self.is_closing():
            raise ControllerGone("the controller is deleting itself")

    def in_session(self) -> contextlib.AbstractContextManager[None]:
        return self._locked("sessions.lock", fcntl.LOCK_SH)

    def await_end_of_sessions(self, seconds: float) -> None:
        for _ in polls(seconds, longest=0.5):
            with contextlib.suppress(BlockingIOError), self._locked("sessions.lock", fcntl.LOCK_EX | fcntl.LOCK_NB):
                return
