"""All that is known of a job that is to be recovered. See record_format.py for how it is stored."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from provision.environments.lockfile import Lock
from provision.execution.ids import AttemptId, JobId
from provision.filesync.tree import Tree
from provision.filesync.user_files import UserFiles
from provision.jobcontrol.model import JobSpec, RetryPolicy
from provision.operations.up.inputs import Pinned
from provision.slices.deadlines import Deadlines
from provision.spec.model import Spec


class Step(Enum):
    START = auto()  # The slice is ready, and the attempt may or may not have started.
    FOLLOW = auto()  # The attempt has started.
    RESTORE = auto()  # The attempt needs a working slice.
    PAUSED = auto()  # The slice seems to have been ended on purpose, so the user decides.


@dataclass(frozen=True)
class Snapshot:
    """What the job was launched with. On the user's machine, secrets are in it by name alone."""

    settings: dict[str, Any]  # It has the keys of tpuvm.yaml.
    lock: dict[str, Any] | None  # It has the keys of tpuvm.lock. A named image needs none.
    tree: Tree | None
    repos: list[dict[str, str]]
    preemptible: bool | None  # The first release did not record it.
    # A controller's VM cannot read these from the user's environment and checkout.
    user_files: UserFiles | None = None
    versions: dict[str, str] | None = None


@dataclass
class JobRecord:
    slice_name: str
    id: JobId
    spec: JobSpec
    snapshot: Snapshot
    deadlines: Deadlines
    step: Step = Step.START
    attempt: int = 0
    preemptions: int = 0
    crashes: int = 0

    @property
    def attempt_id(self) -> AttemptId:
        return AttemptId(self.id, self.attempt)

    @property
    def retry(self) -> RetryPolicy:
        return self.spec.retry or RetryPolicy(max_preemptions=0, max_crashes=0)

    @property
    def pinned(self) -> Pinned:
        snapshot = self.snapshot
        lock = Lock.from_data(snapshot.lock, "the job's lock") if snapshot.lock else None
        spec = Spec.model_validate(snapshot.settings)
        return Pinned(spec, lock, snapshot.tree, snapshot.repos, self.deadlines, snapshot.user_files, snapshot.versions)

    def lifetime_is_over(self, now: float) -> bool:
        return self.deadlines.end is not None and now > self.deadlines.end
