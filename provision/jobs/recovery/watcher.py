"""Start the job, follow it, and when it loses its slice get another and start it again."""

import contextlib
import dataclasses
from collections.abc import Callable

from provision.context.target import Target
from provision.errors import BadInput, SliceLost, TpuvmError
from provision.execution.attached import Output
from provision.execution.detached import JobState
from provision.execution.logs import LogReader
from provision.jobs import detached
from provision.jobs.recovery import preemption, record
from provision.jobs.recovery.monitor import Monitor, Over, SliceEnded
from provision.jobs.recovery.record import JobRecord
from provision.jobs.recovery.restore import restore
from provision.slices import cost, outages
from provision.workers.connect import connected

_START_TRIES = 3
_RETRY_SECONDS = 5


class Watcher:
    def __init__(self, target: Target, ledger: JobRecord) -> None:
        self._vigil = Monitor(target, ledger)
        self._target, self._ledger, self._events = self._vigil.target, ledger, target.events

    def watch(self, new_output: Callable[[], Output]) -> JobState:
        """To the last attempt's end."""
        try:
            # Credentials that are loaded now are renewed through an expired login, which a first load is not.
            self._vigil.with_retries(lambda: self._target.cloud.caller)
            while True:
                self._vigil.check()
                if self._ledger.step == "restore":
                    restore(self._vigil)
                if (job := self._attempt(new_output())) is not None:
                    record.discard(self._ledger.name)
                    return job
        except Over as over:
            raise self._give_up(over) from None
        except TpuvmError as error:
            error.hint = f"{error.hint}\n`tpuvm run {self._ledger.name} --recover` takes the job up again".strip()
            raise

    def _give_up(self, over: Over) -> TpuvmError:
        ledger, hint = self._ledger, ""
        if isinstance(over, SliceEnded) and self._vigil.preemptible and not self._vigil.lifetime_is_over:
            # A preemption can look just like a deletion, so the job's copy of the code is kept for the user to decide.
            ledger.advance("paused")
            hint = f"if that was a preemption, `tpuvm run {ledger.name} --recover` brings the job back"
        else:
            record.discard(ledger.name)
        left = cost.what_is_left(self._target)[0]
        return TpuvmError(f"the job {ledger.id} is not brought back: {over}", left=left, hint=hint)

    def start(self) -> None:
        ledger, request, target = self._ledger, self._ledger.request, self._target
        ledger.advance("start")
        fleet, jobs = connected(target), detached.listing(target)[1]
        if all(job.id != ledger.job_id for job in jobs):
            care = detached.arrange(
                target, fleet, request.then, request.hang_timeout, request.shared, then_wait=request.then_wait
            )
            spared = []
            if ledger.preemptions < request.max_preemptions:
                spared.append("lost")
            if ledger.crashes < request.max_crashes:
                spared += ["failed", "out-of-memory", "hung"]
            self._vigil.check()
            detached.start(
                target, fleet, ledger.job_id, ledger.job, request.workers, dataclasses.replace(care, spared=spared)
            )
        ledger.advance("follow")

    def _follow(self, output: Output) -> JobState | None:
        """None if the attempt was lost with its slice."""
        try:
            if self._ledger.step == "start":
                self.start()
            fleet, jobs = detached.listing(self._target)
        except SliceLost:
            return None
        if (job := next((job for job in jobs if job.id == self._ledger.job_id), None)) is None:
            return None
        reader = LogReader(job.id, job.workers, output, self._events)
        with contextlib.suppress(SliceLost):
            detached.follow(self._target, fleet, reader, self._vigil.check)
        ended = reader.outcome() if any(reader.records.values()) else None
        return None if ended is None or ended.cause == "lost" else ended

    def _follow_through_faults(self, output: Output) -> JobState | None:
        failed_starts = 0
        while True:
            try:
                return self._follow(output)
            except TpuvmError as error:
                if preemption.is_disturbed(self._vigil.look()):
                    return None
                if isinstance(error, BadInput):
                    raise
                if self._ledger.step == "start" and not outages.is_outage(error):
                    if preemption.is_disturbed(self._vigil.look(await_preemption=True)):
                        return None
                    failed_starts += 1
                    if failed_starts >= _START_TRIES:
                        raise
                self._events.warning(f"Still trying to reach the job: {error.message}")
                self._vigil.pause(_RETRY_SECONDS)

    def _attempt(self, output: Output) -> JobState | None:
        """How the job ended, or None if it is to be tried again."""
        ledger, request = self._ledger, self._ledger.request
        job = self._follow_through_faults(output)
        if job and job.state != "failed":
            return job
        try:
            group = self._vigil.look(await_preemption=job is not None)
        except Over:
            if job:  # It failed, and --then has done its part.
                return job
            raise
        # When a worker goes the others crash, and they may say so first.
        if job is None or preemption.is_disturbed(group):
            ledger.preemptions += 1
            if ledger.preemptions > request.max_preemptions:
                raise Over(f"it has lost its slice {ledger.preemptions} times, which is past --max-preemptions")
            what = "a worker was lost"
            if preemption.is_disturbed(group):
                what = f"{self._target.title} is {group.state if group else 'gone'}"
        else:
            ledger.crashes += 1
            if ledger.crashes > request.max_crashes:
                return job
            what = job.words()
        ledger.attempt += 1
        ledger.advance("restore")
        self._events.warning(
            f"Attempt {ledger.attempt - 1} is over: {what}. Getting ready for attempt {ledger.attempt}."
        )
        return None
