"""What is asked of a queue and what it answers. Every value can be sent as JSON, since its controller may be remote."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, Protocol

from provision.jobcontrol.model import JobSpec

Stored = dict[str, Any]


class State(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def is_over(self) -> bool:
        return self not in (State.QUEUED, State.RUNNING)


@dataclass(frozen=True)
class Request:
    """One `submit`."""

    job: JobSpec
    each: dict[str, list[str]] = field(default_factory=dict)  # There is one job for each combination of these.
    parallel: int | None = None  # None leaves a running queue's as it is, and gives a new queue 1.


@dataclass(frozen=True)
class QueuedJob:
    """One row of `tpuvm queue`."""

    id: str
    state: State = State.QUEUED
    exit_code: int | None = None
    attempts: int = 0  # This many have been started.
    variables: dict[str, str] = field(default_factory=dict)  # These are the ones from --each.
    slice: str | None = None  # It runs there, or last ran there.
    outputs: str | None = None  # This is its own TPUVM_OUTPUTS.
    command: str = ""
    reason: str = ""  # It says why the job did not succeed, or why it is back in the queue.

    def to_stored(self) -> Stored:
        return {
            "id": self.id,
            "state": self.state.value,
            "exit_code": self.exit_code,
            "attempts": self.attempts,
            "variables": self.variables,
            "slice": self.slice,
            "outputs": self.outputs,
            "command": self.command,
            "reason": self.reason,
        }

    @classmethod
    def from_stored(cls, stored: Stored) -> "QueuedJob":
        return cls(
            id=stored["id"],
            state=State(stored["state"]),
            exit_code=stored["exit_code"],
            attempts=stored["attempts"],
            variables=stored["variables"],
            slice=stored["slice"],
            outputs=stored["outputs"],
            command=stored.get("command", ""),
            reason=stored.get("reason", ""),
        )


@dataclass(frozen=True)
class QueueStatus:
    name: str
    jobs: list[QueuedJob]
    slices: dict[str, str] = field(default_factory=dict)  # It says in words what each of the queue's slices is doing.
    parallel: int = 1
    budget: float | None = None
    spent: float = 0  # This is an estimate, in dollars.
    abandoned: frozenset[str] = frozenset()  # These unfinished jobs have lost their controller. Only a record has any.

    @property
    def is_over(self) -> bool:
        """No job is left, and no slice."""
        return not self.slices and all(job.state.is_over for job in self.jobs)

    def to_stored(self) -> Stored:
        return {
            "name": self.name,
            "jobs": [job.to_stored() for job in self.jobs],
            "slices": self.slices,
            "parallel": self.parallel,
            "budget": self.budget,
            "spent": self.spent,
        }

    @classmethod
    def from_stored(cls, stored: Stored) -> "QueueStatus":
        jobs = [QueuedJob.from_stored(job) for job in stored["jobs"]]
        return cls(stored["name"], jobs, stored["slices"], stored["parallel"], stored["budget"], stored["spent"])


@dataclass(frozen=True)
class LogChunk:
    worker: int
    end: int  # This is the offset to ask for next.
    content: bytes


class Queue(Protocol):
    """All that the command line and the Python API do with a queue, wherever its controller is."""

    def add(self, submission: Path) -> None:
        """Take over a folder that `submission.prepare` filled, and see that a controller runs. It can be repeated."""

    def status(self) -> QueueStatus: ...

    def cancel(self, ids: list[str]) -> None:
        """Ask for these jobs, given by their whole ids, to be ended. `status` shows when they are."""

    def read_log(self, attempt_id: str, offsets: dict[int, int]) -> list[LogChunk]:
        """The next part of each worker's log, from its offset (0 if it has none). It is empty if there is no more."""

    def end(self) -> None:
        """Cancel every job, and return once the controller is gone. The caller deletes any slice that is left."""
