"""Start the job, follow it, and when it loses its slice get another and start it again."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

import filelock

from provision.agent import records
from provision.cloud.failures import PASSING, CloudError
from provision.errors import BadInput, NoCapacity, TpuvmError, refuse
from provision.events import Relay
from provision.jobs import detached
from provision.jobs.attached import Output
from provision.jobs.detached import JobState
from provision.jobs.following import LogReader
from provision.lifecycle import billing, detaching, groups, removal
from provision.lifecycle.deadlines import Deadlines
from provision.lifecycle.groups import Group
from provision.lifecycle.intent import Options
from provision.lifecycle.target import Target
from provision.lifecycle.up import up
from provision.lifecycle.working import SliceLost, connected
from provision.recovery import ledger as ledgers
from provision.recovery import losses
from provision.recovery.freezing import freeze
from provision.recovery.ledger import Ledger, Request
from provision.spec.secrets import supply_faults
from provision.ssh.failures import Unreachable
from provision.state import bindings, recoveries

T = TypeVar("T")
_HUNT_SECONDS = 2 * 3600  # each round of it, which zones that queue share
_SETUP_TRIES = 3


class _Over(Exception):
    """The job is not to be brought back. Not one of our errors, so that nothing on its way takes it for a failure."""


@contextlib.contextmanager
def only_watcher(target: Target) -> Iterator[None]:
    lock = filelock.FileLock(bindings.slice_folder(target.name) / "watcher.lock")
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        hint = f"`tpuvm logs {target.name} -f` follows its job, and `tpuvm cancel {target.name}` ends it"
        raise BadInput(f"another `run --recover` is watching {target.title}", hint=hint) from None
    try:
        yield
    finally:
        lock.release()


def begin(target: Target, request: Request) -> Ledger:
    """The job that is being recovered, if there is one; else this one, with its first attempt started."""
    if ledger := ledgers.load(target.name):
        if request.argv not in ([], ledger.request.argv):
            raise BadInput(
                f"{target.title} has a job, {ledger.job_id}, whose recovery is not over",
                hint=f"`tpuvm run {target.name} --recover` takes it up, and `tpuvm cancel {target.name}` ends it",
            )
        refuse(supply_faults(ledger.pinned.spec.supplies))  # now, and not when a new slice needs them
        target.events.notice(f"Taking up the job {ledger.job_id}, as it was launched.")
        return ledger
    if not request.argv:
        raise BadInput(f"{target.title} has no job to take up", hint="give a command after `--`")
    ledger = freeze(target, request)
    try:
        Watcher(target, ledger).start()
    except TpuvmError as error:
        if not isinstance(error, Unreachable):
            ledgers.discard(target.name)
        raise
    return ledger


class Watcher:
    def __init__(self, target: Target, ledger: Ledger) -> None:
        self._ledger, self._events = ledger, target.events
        self._target = target.frozen(ledger.pinned.spec, Relay(target.events, self._check))

    def _check(self) -> None:
        if recoveries.is_called_off(self._ledger.name):
            raise _Over("it was called off by `down`, `stop` or `cancel`")
        end = Deadlines(**self._ledger.deadlines).end
        if self._ledger.step == "restore" and end and time.time() > end:
            raise _Over("max_lifetime is over")

    def _pause(self, seconds: float) -> None:
        for _ in range(round(seconds)):
            self._check()
            time.sleep(1)

    def _patiently(self, call: Callable[[], T]) -> T:
        """This machine's network may be down for hours."""
        while True:
            try:
                return call()
            except CloudError as error:
                if error.kind not in PASSING:
                    raise
                self._events.warning(f"Still trying: {error.message}")
                self._pause(30)

    def _look(self) -> Group:
        group = self._patiently(lambda: groups.find(self._target))
        if how := losses.ended_on_purpose(group):
            raise _Over(f"{self._target.title} {how}, by somebody or by a deadline")
        assert group
        self._ledger.deadlines = dataclasses.asdict(Deadlines.anchored(group.first))
        return group

    def watch(self, new_output: Callable[[], Output]) -> JobState:
        """To the last attempt's end."""
        try:
            while True:
                self._check()
                if self._ledger.step == "restore":
                    self._restore()
                if (job := self._attempt(new_output())) is not None:
                    ledgers.discard(self._ledger.name)
                    return job
        except _Over as over:
            ledgers.discard(self._ledger.name)
            left = billing.what_is_left(self._target)[0]
            raise TpuvmError(f"the job {self._ledger.id} is not brought back: {over}", left=left) from None
        except TpuvmError as error:
            error.hint = f"{error.hint}\n`tpuvm run {self._ledger.name} --recover` takes the job up again".strip()
            raise

    def start(self) -> None:
        ledger, request, target = self._ledger, self._ledger.request, self._target
        ledger.advance("start")
        fleet, jobs = connected(target), detaching.listing(target)[1]
        if all(job.id != ledger.job_id for job in jobs):
            care = detaching.arrange(target, fleet, request.then, request.hang_timeout, request.shared)
            spared = ["lost"] * (ledger.preemptions < request.max_preemptions)
            spared += ["failed", "out-of-memory", "hung"] * (ledger.crashes < request.max_crashes)
            self._check()
            detaching.start(
                target, fleet, ledger.job_id, ledger.job, request.workers, dataclasses.replace(care, spared=spared)
            )
        ledger.advance("follow")

    def _follow(self, output: Output) -> JobState | None:
        """None if the attempt was lost with its slice."""
        try:
            if self._ledger.step == "start":
                self.start()
            fleet, jobs = detaching.listing(self._target)
        except SliceLost:
            return None
        if (job := next((job for job in jobs if job.id == self._ledger.job_id), None)) is None:
            return None
        reader = LogReader(job.id, job.workers, output, self._events)
        with contextlib.suppress(SliceLost):
            detaching.follow(self._target, fleet, reader, self._check)
        ended = reader.outcome() if any(reader.records.values()) else None
        return None if ended is None or ended.cause == "lost" else ended

    def _attempt(self, output: Output) -> JobState | None:
        """How the job ended, or None if it is to be tried again."""
        ledger, request = self._ledger, self._ledger.request
        while True:
            try:
                job = self._follow(output)
                break
            except TpuvmError as error:
                if losses.is_disturbed(self._look()):
                    job = None
                    break
                if isinstance(error, BadInput) or ledger.step == "start":
                    raise
                self._events.warning(f"Still trying to reach the job: {error.message}")
                self._pause(15)
        if job and job.state != "failed":
            return job
        try:
            group = self._look()
        except _Over:
            if job:  # it failed, and --then has done its part
                return job
            raise
        if job is None or losses.is_disturbed(group):  # the others crash when a worker goes, and may say so first
            ledger.preemptions += 1
            if ledger.preemptions > request.max_preemptions:
                raise _Over(f"it has lost its slice {ledger.preemptions} times, which is past --max-preemptions")
            what = f"{self._target.title} is {group.state}" if losses.is_disturbed(group) else "a worker was lost"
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

    def _restore(self) -> None:
        pinned, failures = self._ledger.pinned, 0
        hunting = dataclasses.replace(pinned, spec=pinned.spec.replace(wait=pinned.spec.wait or _HUNT_SECONDS))
        while True:
            try:
                if (found := self._patiently(lambda: groups.find(self._target))) and found.state.startswith("STOP"):
                    self._look()
                self._end_earlier_attempts()
                self._patiently(lambda: up(self._target, Options(shared=self._ledger.request.shared), hunting))
                self._end_earlier_attempts()
                return self._ledger.advance("start")
            except NoCapacity as error:
                if pinned.spec.wait:
                    raise
                self._events.warning(f"Still trying: {error.message}")
                self._pause(60)
            except SliceLost:
                self._look()
            except TpuvmError as error:
                failures += 1
                if isinstance(error, BadInput) or failures >= _SETUP_TRIES:
                    raise
                self._events.warning(f"Trying again: {error.message}")
                group = self._look()
                if isinstance(cause := error.__cause__, Unreachable) and len(cause.reasons) < len(group.workers):
                    self._events.warning(f"Replacing {self._target.title}, as only part of it answers.")
                    removal.remove(self._target, group)

    def _end_earlier_attempts(self) -> None:
        with contextlib.suppress(TpuvmError):  # there may be no slice, and then nothing runs
            fleet, jobs = detaching.listing(self._target)
            for job in jobs:
                if job.id.startswith(self._ledger.id) and job.state == "running":
                    detached.end(fleet, job, self._events, records.blame("lost", job.workers[0]))
