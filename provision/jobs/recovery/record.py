"""All that a watcher knows, kept on disk at each step, so that another can take over from one that was killed."""

import dataclasses
import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from provision.environments.lockfile import Lock
from provision.errors import TpuvmError
from provision.execution.attached import Job
from provision.filesync.tree import Tree
from provision.operations.up.inputs import Pinned
from provision.slices.deadlines import Deadlines
from provision.spec.model import Spec
from provision.state import home, recoveries

FORMAT = 1


@dataclass(frozen=True)
class Request:
    """What the user asked for."""

    argv: list[str]
    variables: dict[str, str] = field(default_factory=dict)
    keep_going: bool = False
    workers: str | None = None
    then: str | None = None
    hang_timeout: float = 0
    max_preemptions: int = 20
    max_crashes: int = 0
    shared: bool = False
    then_wait: float | None = None


@dataclass
class JobRecord:
    name: str
    id: str
    request: Request
    frozen: dict[str, Any]  # the settings, lock, commits and list of files at launch
    deadlines: dict[str, Any]
    step: str = "start"  # or "follow", "restore", or "paused" once the slice seems to have been ended on purpose
    attempt: int = 0
    preemptions: int = 0
    crashes: int = 0

    @property
    def job_id(self) -> str:
        return f"{self.id}-r{self.attempt}" if self.attempt else self.id

    @property
    def job(self) -> Job:
        variables = {**self.request.variables, "TPUVM_ATTEMPT": str(self.attempt)}
        return Job(self.request.argv, variables, keep_going=self.request.keep_going)

    @property
    def pinned(self) -> Pinned:
        frozen, tree = self.frozen, self.frozen["tree"]
        return Pinned(
            Spec.model_validate(frozen["spec"]),
            frozen["lock"] and Lock.from_data(frozen["lock"], "the job's lock"),
            tree and Tree(**{**tree, "root": Path(tree["root"])}),
            frozen["repos"],
            Deadlines(**self.deadlines),
        )

    def advance(self, step: str) -> None:
        self.step = step
        text = json.dumps({"format": FORMAT, **dataclasses.asdict(self)})
        home.write_atomically(recoveries.folder(self.name) / "ledger.json", text)
        recoveries.set_pending(self.name, self.job_id)


def load(name: str) -> JobRecord | None:
    if not recoveries.pending(name):
        return None
    stored = json.loads((recoveries.folder(name) / "ledger.json").read_text())
    if stored.pop("format") > FORMAT:
        raise TpuvmError(f"the job of {name!r} was started by a newer tpuvm", hint="upgrade tpuvm")
    return JobRecord(**{**stored, "request": Request(**stored["request"])})


def discard(name: str) -> None:
    shutil.rmtree(recoveries.folder(name), ignore_errors=True)
