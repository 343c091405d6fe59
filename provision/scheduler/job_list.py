"""The queue's list as the controller's threads share it. Each change to a job is written before it is acted on."""

import threading
from collections import Counter
from dataclasses import replace

from provision.scheduler import decisions, snapshot
from provision.scheduler.decisions import Demand, Slot
from provision.scheduler.folder import Progress, QueueFolder, jobs_of
from provision.scheduler.model import QueuedJob, State
from provision.scheduler.snapshot import Snapshot


class JobList:
    def __init__(self, folder: QueueFolder) -> None:
        self.folder = folder
        self.header = folder.header()
        self.lock = threading.RLock()
        self.slots: dict[int, Slot] = {}
        self.changes = 0
        self._jobs: dict[str, QueuedJob] = {}
        self._submission_of: dict[str, str] = {}
        self._progress = folder.progress()
        self._cancelled: set[str] = set()
        self._snapshots: dict[str, Snapshot] = {}
        self._hardware: dict[str, str] = {}
        self._most_slices: dict[str, int] = {}
        self._kept: set[str] = set()  # These submissions still have their code and secrets.
        self.refresh()

    def refresh(self) -> None:
        """Take in what commands have added and cancelled."""
        with self.lock:
            known = set(self._submission_of.values())
            for path in self.folder.submissions():
                if path.name not in known:
                    jobs = {job.id: job for job in jobs_of(path)}
                    self._jobs.update(jobs)
                    self._submission_of.update(dict.fromkeys(jobs, path.name))
                    self._kept.add(path.name)
                    self.changes += 1
            # It is read after the submissions, so a job is never held to the budget from before it came.
            self.header = self.folder.header()
            cancelled = self.folder.cancelled()
            self.changes += cancelled != self._cancelled
            self._cancelled = cancelled
            self._discard_finished()

    def _discard_finished(self) -> None:
        in_use = {self._submission_of[job] for job in self.having(State.QUEUED, State.RUNNING)}
        for submission in self._kept - in_use - {slot.submission for slot in self.slots.values()}:
            snapshot.discard_contents(self.folder.path / "submissions" / submission)
            self._snapshots.pop(submission, None)
            self._kept.remove(submission)

    def snapshot(self, submission: str) -> Snapshot:
        with self.lock:
            if submission not in self._snapshots:
                # Each lists all its files, so only those that slots are working for stay loaded.
                in_use = {slot.submission for slot in self.slots.values()}
                self._snapshots = {key: one for key, one in self._snapshots.items() if key in in_use}
                self._snapshots[submission] = Snapshot(self.folder.path / "submissions" / submission)
            return self._snapshots[submission]

    def hardware(self, submission: str) -> str:
        with self.lock:
            if submission not in self._hardware:
                self._hardware[submission] = self.snapshot(submission).hardware
            return self._hardware[submission]

    def job(self, job_id: str) -> QueuedJob:
        return self._jobs[job_id]

    def __contains__(self, job_id: str) -> bool:
        return job_id in self._jobs

    def progress(self, job_id: str) -> Progress:
        return self._progress.get(job_id, _NOT_STARTED)

    def save(self, job_id: str, progress: Progress) -> None:
        with self.lock:
            self.folder.save_progress(job_id, progress)
            self._progress[job_id] = progress
            self.changes += 1

    def having(self, *states: State, submission: str | None = None) -> list[str]:
        """The jobs in these states, oldest first."""
        with self.lock:
            return [
                job
                for job, owner in self._submission_of.items()
                if submission in (None, owner) and self._state(job) in states
            ]

    def _state(self, job_id: str) -> State:
        state = self.progress(job_id).state
        return State.CANCELLED if state is State.QUEUED and job_id in self._cancelled else state

    def running_on(self, slice_name: str) -> str | None:
        return next((job for job in self.having(State.RUNNING) if self.progress(job).slice == slice_name), None)

    def update_slot(self, slot: Slot) -> None:
        with self.lock:
            self.slots[slot.number] = slot

    def choose(self, slot: Slot) -> str | None:
        with self.lock:
            waiting = Counter(self._submission_of[job] for job in self.having(State.QUEUED))
            demands = [
                Demand(submission, self.hardware(submission), jobs, self._most_slices.get(submission))
                for submission, jobs in waiting.items()
            ]
            others = [other for other in self.slots.values() if other.number != slot.number]
            return decisions.choose(slot, others, demands, self.header.parallel or 1)

    def take(self, slot: Slot, slice_name: str) -> str | None:
        """Begin the next attempt of the oldest job that waits for this slot's submission."""
        with self.lock:
            for job in self.having(State.QUEUED, submission=slot.submission):
                if self.folder.why_cancelled(job) is not None:
                    self._cancelled.add(job)
                    continue
                old = self.progress(job)
                attempts = old.attempts + 1
                self.save(
                    job,
                    replace(old, state=State.RUNNING, attempts=attempts, confirmed=False, slice=slice_name, reason=""),
                )
                self.update_slot(replace(slot, is_busy=True))
                return job
            return None

    def cancel(self, jobs: list[str], reason: str) -> None:
        with self.lock:
            for job in jobs:
                if job not in self._cancelled:
                    self.folder.cancel(job, reason)
                    self._cancelled.add(job)
                    self.changes += 1

    def fail(self, jobs: list[str], reason: str) -> None:
        with self.lock:
            for job in jobs:
                self.save(job, replace(self.progress(job), state=State.FAILED, reason=reason))

    def give_up(self, slot: Slot, reason: str) -> None:
        """This slot cannot get a slice that works. The jobs are left to the other slots, and fail with the last."""
        assert slot.submission
        with self.lock:
            self.update_slot(replace(slot, submission=None))
            if others := sum(other.submission == slot.submission for other in self.slots.values()):
                self._most_slices[slot.submission] = others
            else:
                self.fail(self.having(State.QUEUED, submission=slot.submission), reason)

    def stop(self, reason: str) -> None:
        with self.lock:
            self.fail(self.having(State.QUEUED), reason)
            self.cancel(self.having(State.RUNNING), reason)


_NOT_STARTED = Progress()
