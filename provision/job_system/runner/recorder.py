"""The runner's dealings with the record in `outputs`: the queue's table, the attempts, their logs and slices' hours."""

import contextlib
import threading
from collections.abc import Callable
from typing import TypeVar

from provision.agent.masking import Masker
from provision.context.context import Context
from provision.errors import TpuvmError
from provision.events import Events
from provision.execution.attempt import Attempt
from provision.execution.ids import AttemptId
from provision.job_system import log_files, tables
from provision.job_system.documents import Damaged
from provision.job_system.model import ENDED_BY_DOWN, Job, JobState
from provision.job_system.runner.contexts import Contexts
from provision.job_system.runner.job_list import JobList
from provision.record import attempts, usage
from provision.record.place import WRITTEN_FILES, job_folder, open_place
from provision.record.variables import values_to_mask
from provision.slices import lookup, outages
from provision.slices import usage as slice_usage
from provision.storage.store import Store

T = TypeVar("T")
_LOOK_SECONDS = 30


class Recorder:
    def __init__(
        self, jobs: JobList, contexts: Contexts, events: Events, also_in_use: Callable[[], str | None] = lambda: None
    ) -> None:
        """`also_in_use` names a submission whose secrets are needed for as long as the controller runs."""
        self._also_in_use = also_in_use
        self._jobs, self._contexts, self._events = jobs, contexts, events
        self._store, self._clock = jobs.store, contexts.clock
        self._lock = threading.RLock()
        self._written = -1  # The job list had had this many changes when the table was last written.
        self._places: dict[str, Store | None] = {}  # The keys are submissions.
        self._settled: set[str] = set()  # Nothing is left to do for these attempts' logs.
        self._discarded: set[str] = set()

    def _now(self) -> float:
        return self._clock.now().timestamp()

    def _read(self, ctx: Context, read: Callable[[Store], T]) -> T | None:
        """None if there is no record that this machine can read. An outage is raised, so that the step is repeated."""
        try:
            place = open_place(ctx)
            return read(place) if place else None
        except TpuvmError as error:
            if outages.is_outage(error.__cause__ or error):
                raise
            ctx.events.warning(f"The record cannot be read: {error.message}")
            return None

    def read_attempt(self, ctx: Context, attempt: AttemptId) -> Attempt | None:
        return self._read(ctx, lambda place: attempts.find(place, self._jobs.header.name, str(attempt), ctx.events))

    def read_log(self, ctx: Context, attempt: Attempt, worker: int) -> bytes | None:
        return self._read(ctx, lambda place: attempts.read_log(place, self._jobs.header.name, attempt.id, worker))

    def has_results(self, ctx: Context, job: Job) -> bool:
        """Whether the job wrote to its outputs. It gets the benefit of the doubt where only workers can look."""
        folder = job_folder(self._jobs.header.name, job.id)
        keys = self._read(ctx, lambda place: place.keys(folder) if place.is_reachable() else None)
        if keys is None:
            return job.outputs is not None
        return any(not key.startswith(f"{folder}/{WRITTEN_FILES}/") for key in keys)

    def masker(self, submission: str, job_id: str) -> Masker | None:
        """None once the submission's secrets are deleted, after which no text of its jobs may be recorded."""
        snapshot, swept = self._contexts.snapshot(submission), self._jobs.job(job_id).variables
        if (user_files := snapshot.user_files()) is None:
            return None
        hidden = values_to_mask({**snapshot.spec.variables, **snapshot.job.variables, **swept}, swept)
        return Masker([*(secret.reveal() for secret in user_files.secrets.values()), *hidden])

    def _place_of(self, submission: str) -> Store | None:
        """A submission's `outputs`, unless that is a folder which only workers have."""
        with self._lock:
            if submission not in self._places:
                place = None
                with contextlib.suppress(Damaged):
                    place = open_place(self._contexts.open(self._contexts.snapshot(submission).spec, self._events))
                twins = [one for one in self._places.values() if one and place and one.location == place.location]
                self._places[submission] = twins[0] if twins else place
            place = self._places[submission]
        return place if place and place.is_reachable() else None

    def _records(self) -> dict[tables.QueueRecord, set[str]]:
        """Each place that has a table of this queue, with the submissions whose jobs go in it."""
        header, records = self._jobs.header, dict[tables.QueueRecord, set[str]]()
        for submission in [] if self._store.is_recovery else self._store.submissions():
            if place := self._place_of(submission):
                record = tables.QueueRecord(place, header.name, header.owner, header.id)
                records.setdefault(record, set()).add(submission)
        return records

    def write_tables(self) -> None:
        with self._lock:
            changes = self._jobs.changes
            if changes == self._written:
                return
            status = self._store.status(self._now(), self._jobs.notes())
            for record, submissions in self._records().items():
                rows = [job for job in status.jobs if self._jobs.submission_of(job.id) in submissions]
                record.write(status, rows, self._now())
            self._written = changes

    def exchange_marks(self) -> None:
        """Write heartbeats, and obey a `down` from another machine."""
        with contextlib.suppress(TpuvmError):
            for record in self._records():
                ended = set(record.ended_jobs())
                unfinished = self._jobs.having(JobState.QUEUED, JobState.RUNNING)
                self._jobs.cancel([job for job in unfinished if self._jobs.key(job) in ended], ENDED_BY_DOWN)
                record.write_heartbeat(self._now())

    def complete_logs(self) -> None:
        """Give `outputs` every log of which the workers could not copy the whole. Then old copies here may go."""
        with self._lock:
            for path in sorted(self._store.path.glob("logs/*")):
                if path.name not in self._settled and self._is_over(AttemptId.parse(path.name)):
                    if not log_files.is_recorded(path) and self._complete_log(AttemptId.parse(path.name)):
                        log_files.mark_recorded(path)
                    self._settled.add(path.name)

    def _is_over(self, attempt: AttemptId) -> bool:
        progress = self._jobs.progress(attempt.job)
        return progress.state is not JobState.RUNNING or attempt.number + 1 < progress.attempts

    def _complete_log(self, attempt: AttemptId) -> bool:
        """Whether `outputs` now has the whole log."""
        submission = self._jobs.submission_of_attempt(attempt)
        name, path = self._jobs.header.name, self._store.logs(attempt)
        place = self._place_of(submission) if submission else None
        if not (place and submission):
            return False
        for worker in set(log_files.ends(path)) - attempts.ended_workers(place, name, str(attempt)):
            if (masker := self.masker(submission, attempt.job)) is None:
                return False
            log = masker.whole(log_files.tail(path, worker))
            recorded = attempts.read_log(place, name, str(attempt), worker)
            if recorded is None or len(log) > len(recorded):
                attempts.write_log(place, name, str(attempt), worker, log)
        return True

    def discard_finished(self, *, even_unrecorded: bool = False) -> None:
        """Delete the code and secrets of submissions that are over. Masking their logs still needs the secrets."""
        with self._lock:
            with self._jobs.lock:  # A submission that the job list has yet to take in is not over.
                known = self._jobs.submissions()
                needed = self._jobs.submissions_in_use()
            if not even_unrecorded:
                unsettled = {path.name for path in self._store.path.glob("logs/*")} - self._settled
                needed |= {self._jobs.submission_of_attempt(AttemptId.parse(one)) or "" for one in unsettled}
                needed.add(self._also_in_use() or "")
            for submission in known - needed - self._discarded:
                self._store.discard_contents(submission)
                self._discarded.add(submission)

    def bring_up_to_date(self) -> None:
        """Raises a TpuvmError if `outputs` cannot be written."""
        try:
            self.write_tables()
            self.complete_logs()
        finally:
            self.discard_finished()

    def seconds_between_looks(self) -> float:
        """A slice that nobody has seen for its idle_timeout is taken to be gone."""
        timeouts = [self._jobs.terms(one.submission).deadlines.idle_timeout for one in list(self._jobs.leases.values())]
        return min([_LOOK_SECONDS, *(seconds / 3 for seconds in timeouts if seconds)])

    def note_hours(self) -> None:
        """Note which of the queue's slices are running, from which its spending is reckoned."""
        log_files.trim(self._store.path / "logs")
        if self._store.is_recovery:
            return
        cloud = self._contexts.cloud
        for group in lookup.recognised(cloud, cloud.inventory()):
            if self._contexts.is_ours(group):
                slice_usage.note(cloud, group, self._clock.now())
        for lease in list(self._jobs.leases.values()):
            usage.publish_own(self._contexts.for_lease(lease, self._events))
