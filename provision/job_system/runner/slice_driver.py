"""The real `SliceDriver`: Google's APIs, `up`, and the agent on the workers."""

import contextlib
import math
from collections.abc import Callable, Collection
from dataclasses import replace

from provision.agent.protocol.base import ExitReason
from provision.agent.protocol.jobs import WaitForJob
from provision.agent.protocol.worker import ProbeOutputs
from provision.agent.protocol.written import SAVE_SECONDS, KeepCleanCopy, RestoreCleanCopy, SaveWrittenFiles
from provision.checks.last_error import last_error_line
from provision.cloud.model import SliceUpdate
from provision.context.context import Context
from provision.errors import BadInput, SliceLost, TpuvmError
from provision.events import Events
from provision.execution import detached as on_workers
from provision.execution.attached import Output
from provision.execution.attempt import Attempt, JobState
from provision.execution.ids import AttemptId
from provision.execution.logs import LogReader
from provision.job_system import detached, exit_policy, kept_inputs, log_files, sweep, teardown
from provision.job_system.model import Job, Lease
from provision.job_system.runner import decisions, examination
from provision.job_system.runner.attempt_log import AttemptLog
from provision.job_system.runner.budget import deadlines_of
from provision.job_system.runner.contexts import Contexts
from provision.job_system.runner.driver import (
    Blame,
    Health,
    Loss,
    NeedsNewSlice,
    Observation,
    Onlooker,
    ShouldStop,
    SliceEnded,
    Unenforceable,
)
from provision.job_system.runner.installation import Installation
from provision.job_system.runner.monitor import Monitor
from provision.job_system.runner.recorder import Recorder
from provision.job_system.runner.restore import UpProgress, restore
from provision.job_system.runner.setup_limit import SetupLimit
from provision.job_system.runner.threads import whenever
from provision.location import is_gcs
from provision.operations.up import limits
from provision.operations.up.inputs import Options
from provision.record import usage as published_usage
from provision.record.place import WRITTEN_FILES, job_folder
from provision.slices import lookup, outages, ownership, setbacks
from provision.slices.deadlines import Deadlines
from provision.spec.choices import most_workers
from provision.ssh.fleet import TRANSFER_SECONDS, Fleet
from provision.state import bindings, locks, recoveries, usage
from provision.text import count, format_size, format_workers
from provision.workers import safeguards
from provision.workers.access import fleet_of
from provision.workers.connect import connected, observe

_LOG_COPY_SECONDS = 120
_DIAGNOSED_BYTES = 32_000


class RealSliceDriver:
    def __init__(
        self,
        contexts: Contexts,
        recorder: Recorder,
        installation: Installation,
        events_of: Callable[[str], Events],
        new_screen: Callable[[int], Output] | None = None,
    ) -> None:
        """`events_of` gives the events for a slice's name. `new_screen` shows an attempt's output as it comes."""
        self._contexts, self._recorder, self._events_of, self._new_screen = contexts, recorder, events_of, new_screen
        self._installation = installation
        self._is_queue = not contexts.store.is_recovery
        self._setup_limit = SetupLimit()
        self._logs: dict[str, AttemptLog] = {}
        self.last_attempt: Attempt | None = None  # The last attempt whose log was completed.

    def _open(self, lease: Lease) -> Context:
        return self._contexts.for_lease(lease, self._events_of(lease.name))

    def free_name(self, taken: Collection[str], should_stop: ShouldStop) -> str:
        cloud, queue = self._contexts.cloud, self._contexts.header.name
        monitor = Monitor(self._open(Lease(name=queue, submission="", taken=0)), should_stop)
        groups = monitor.with_retries(lambda: lookup.recognised(cloud, cloud.inventory()))
        unfree = {*taken, *(group.name for group in groups if not self._contexts.is_ours(group))}
        while self._is_used_here(name := decisions.free_name(queue, unfree)):
            unfree.add(name)
        teardown.forget_binding(name)
        return name

    def _is_used_here(self, name: str) -> bool:
        """Whether this machine has the name in use for a slice that the project does not show."""
        binding, cloud = bindings.load(name), self._contexts.cloud
        is_elsewhere = binding is not None and (binding.local, binding.project) != (cloud.config.local, cloud.project)
        return bool(is_elsewhere or recoveries.pending(name) or locks.holder(name))

    def bring_up(self, lease: Lease, deadlines: Deadlines, onlooker: Onlooker) -> Deadlines:
        if self._is_queue:
            self._recorder.exchange_marks()  # A `down` on another machine may be why the last slice went.
        ctx = self._open(lease)
        progress = UpProgress(ctx.events, onlooker, self._setup_limit, most_workers(ctx.spec))
        monitor = Monitor(ctx.with_events(progress), lambda: not onlooker.is_wanted())
        monitor.check()
        if not self._is_queue:
            return self._up(monitor, lease, deadlines)
        # An install looks up only between its phases, which can be many minutes apart.
        with whenever(onlooker.is_useless, lambda: self.delete(lease)):
            try:
                return self._up_with_clean_copy(monitor, lease, deadlines)
            except TpuvmError as error:
                group = monitor.find_slice()
                if group and not self._contexts.is_ours(group):
                    raise NeedsNewSlice(error.message) from error
                raise

    def _up_with_clean_copy(self, monitor: Monitor, lease: Lease, deadlines: Deadlines) -> Deadlines:
        """Workers keep a copy of the code folder as `up` leaves it. No job's files may be in the folder then."""
        ctx, found = monitor.ctx, monitor.find_slice()
        if found and found.end_reason is None and self._contexts.is_ours(found):
            old = Deadlines.of(found.first)  # A slice that lives on does not begin its lifetime anew.
            deadlines = replace(deadlines, max_lifetime=old.max_lifetime or deadlines.max_lifetime)
        if found and found.ready and ctx.known_route():
            with contextlib.suppress(TpuvmError):  # The workers may not answer until `up` has seen to them.
                self._drop_clean_copy(ctx)
        held = self._up(monitor, lease, deadlines)
        if self._drop_clean_copy(ctx):
            held = self._up(monitor, lease, deadlines)
        connected(ctx).ask(KeepCleanCopy(), timeout=TRANSFER_SECONDS)
        return held

    def _drop_clean_copy(self, ctx: Context) -> bool:
        """Restore the folder from the copy that an earlier `up` left, and delete that. Whether there was a copy."""
        answers = connected(ctx).ask(RestoreCleanCopy(then_drop=True), timeout=TRANSFER_SECONDS)
        if problem := next((answer["problem"] for answer in answers.values() if answer["problem"]), None):
            raise NeedsNewSlice(f"the code folder cannot be cleaned of an earlier job: {problem}")
        return any(answer["had_copy"] for answer in answers.values())

    def _up(self, monitor: Monitor, lease: Lease, deadlines: Deadlines) -> Deadlines:
        snapshot = self._contexts.snapshot(lease.submission)
        pinned = snapshot.pinned(monitor.ctx.spec, deadlines)
        with self._installation.needed():
            outcome = restore(monitor, pinned, Options(shared=snapshot.job.shared))
        enforcement = outcome.enforcement
        if self._is_queue and not (enforcement and enforcement.idle_timeout):
            why = "; ".join(enforcement.problems) if enforcement else "Google does not show the slice's metadata"
            raise Unenforceable(f"{lease.name} cannot enforce its idle_timeout: {why}")
        assert outcome.group
        return deadlines if outcome.group.metadata_hidden else Deadlines.anchored(outcome.group.first)

    def clean(self, lease: Lease, jobs: Collection[str]) -> bool:
        ctx = self._open(lease)
        fleet, attempts = detached.listing(ctx)
        for attempt in attempts:
            if attempt.job_id in jobs and (attempt.is_running or attempt.exit_reason is ExitReason.LOST):
                self._end(ctx, fleet, attempt, ExitReason.LOST)
        if not self._is_queue:
            return True
        answers = fleet.ask(RestoreCleanCopy(), timeout=TRANSFER_SECONDS).values()
        for problem in {answer["problem"] for answer in answers if answer["problem"]}:
            ctx.events.warning(f"The slice is replaced, as its code folder cannot be cleaned: {problem}")
        return all(answer["had_copy"] and not answer["problem"] for answer in answers)

    def start(self, lease: Lease, job: Job, retryable: list[ExitReason], should_stop: ShouldStop) -> Loss | None:
        monitor = Monitor(self._open(lease), should_stop)
        try:
            with self._installation.needed():
                self._start(monitor, lease, job, retryable)
        except BadInput:
            raise
        except TpuvmError as error:
            if loss := monitor.loss_behind(error) or monitor.find_loss(await_preemption=True):
                return loss
            if not outages.is_outage(error):
                raise
            return self.start(lease, job, retryable, should_stop)  # Looking for the loss has outwaited the outage.
        return None

    def _start(self, monitor: Monitor, lease: Lease, job: Job, retryable: list[ExitReason]) -> None:
        ctx, snapshot = monitor.ctx, self._contexts.snapshot(lease.submission)
        spec = snapshot.job
        fleet, attempts = detached.listing(ctx)
        if any(attempt.attempt_id == job.last_attempt for attempt in attempts):
            return
        inputs = kept_inputs.Inputs(snapshot.keeping, spec, job.variables, job.outputs)
        if self._is_queue:
            own = {**job.variables, **({sweep.OUTPUTS: job.outputs} if job.outputs else {})}
            spec = replace(spec, argv=sweep.fill(spec.argv, own), variables={**spec.variables, **own})
            spec = replace(spec, record_name=self._contexts.header.name, swept=tuple(job.variables))
        if job.outputs and not is_gcs(job.outputs):  # The probe makes the folder. A bucket has no folders to make.
            fleet.call(0, ProbeOutputs(place=safeguards.outputs_place(job.outputs, ctx.name, ctx.cloud_config)))
        policy = replace(exit_policy.prepare(ctx, fleet, spec, has_run=job.attempts > 1), retryable=retryable)
        monitor.check()
        detached.start(ctx, fleet, job.last_attempt, spec, policy, inputs)

    def watch(self, lease: Lease, attempt: AttemptId, should_stop: ShouldStop) -> Observation:
        monitor = Monitor(self._open(lease), should_stop)
        try:
            # A job that prints nothing would never interrupt the reading of its log.
            with whenever(should_stop, lambda: self.end(lease, attempt, ExitReason.CANCELLED)):
                seen = self._follow(monitor, attempt)
        except TpuvmError as error:
            if (loss := monitor.loss_behind(error)) is None:
                monitor.ctx.events.warning(f"Still trying to reach the job: {error.message}")
            return Observation(loss=loss)
        if seen is None or seen.exit_reason is ExitReason.LOST:
            return decisions.with_attempt(Observation(loss=monitor.lost_worker()), seen)
        if seen.state is JobState.FAILED:
            return Observation(seen, Monitor(self._open(lease)).find_loss(await_preemption=True))
        return Observation(seen)

    def _follow(self, monitor: Monitor, attempt_id: AttemptId) -> Attempt | None:
        """Follow the attempt to its end. None if no worker has it any more."""
        ctx = monitor.ctx
        fleet, attempts = detached.listing(ctx)
        attempt = next((one for one in attempts if one.attempt_id == attempt_id), None)
        if attempt is None:
            return None
        reader = self._log_of(ctx, attempt).reader
        with contextlib.suppress(SliceLost):  # The workers that were read to the end may still tell how it ended.
            detached.follow(ctx, fleet, reader, monitor.check)
        return reader.outcome() if any(reader.records.values()) else None

    def _log_of(self, ctx: Context, attempt: Attempt) -> AttemptLog:
        if attempt.id not in self._logs:
            workers = len(route.hosts) if (route := ctx.known_route()) else most_workers(ctx.spec)
            screen = self._new_screen(workers) if self._new_screen else None
            self._logs[attempt.id] = AttemptLog(attempt, self._contexts.store.logs(attempt.id), screen, ctx.events)
        return self._logs[attempt.id]

    def _known_fleet(self, ctx: Context) -> Fleet:
        """The workers as they were last reached. This does not wait for a worker that has died."""
        route = ctx.known_route()
        return fleet_of(ctx, route) if route else connected(ctx)

    def end(self, lease: Lease, attempt: AttemptId, reason: ExitReason) -> Attempt | None:
        ctx = self._open(lease)
        fleet = self._known_fleet(ctx)
        found = on_workers.find(fleet, str(attempt))
        if found is None:
            return None
        self._end(ctx, fleet, found, reason)
        return on_workers.find(fleet, found.id) if found.is_running else found

    def _end(self, ctx: Context, fleet: Fleet, attempt: Attempt, reason: ExitReason) -> None:
        if silent := on_workers.end(fleet, attempt, ctx.events, reason):
            fleet.close(silent)
            raise TpuvmError(f"{format_workers(silent)} could not be told to end {attempt.id}")

    def find_loss(self, lease: Lease) -> Loss | None:
        return Monitor(self._open(lease)).find_loss()

    def recorded(self, lease: Lease, attempt: AttemptId) -> Attempt | None:
        return self._recorder.read_attempt(self._open(lease), attempt)

    def note_billed_until(self, lease: Lease, when: float) -> None:
        last = usage.latest(lease.name)
        if last and all(mark is usage.Mark.SEEN for time, mark in last.marks if time <= when):
            usage.note(last, usage.Mark.SEEN, when)

    def save_files(self, lease: Lease, job: Job, attempt: Attempt) -> str:
        ctx = self._open(lease)
        if not ctx.spec.outputs:
            return ""
        fleet, name = self._known_fleet(ctx), self._contexts.header.name
        place = safeguards.outputs_place(ctx.spec.outputs, name, ctx.cloud_config)
        request = SaveWrittenFiles(
            place=place, key=f"{job_folder(name, job.id)}/{WRITTEN_FILES}", since=attempt.started
        )

        def await_log_copy(index: int) -> None:
            fleet.call(index, WaitForJob(job=attempt.id, stage="settling", worker=index), timeout=_LOG_COPY_SECONDS)

        fleet.attempt(await_log_copy, attempt.workers)
        saves = fleet.ask(request, attempt.workers, timeout=SAVE_SECONDS + 60).values()
        if error := next((save["error"] for save in saves if save["error"]), None):
            raise TpuvmError(error)
        if not (unsaved := sum(save["unsaved_files"] for save in saves)):
            return ""
        size = format_size(sum(save["unsaved_bytes"] for save in saves))
        return f"{count(unsaved, 'file')} that it wrote in its folder ({size}) could not be copied to `outputs`"

    def store_log(self, lease: Lease, attempt: Attempt, *, from_workers: bool) -> str:
        ctx = self._open(lease)

        def read_workers(reader: LogReader) -> None:
            if from_workers and (route := ctx.known_route()):
                reader.read(fleet_of(ctx, route), follow=False)

        self._log_of(ctx, attempt).complete(read_workers, lambda worker: self._recorder.read_log(ctx, attempt, worker))
        del self._logs[attempt.id]
        self.last_attempt = attempt
        if attempt.state is not JobState.FAILED or attempt.exit_reason is ExitReason.LOST:
            return ""
        worker = attempt.workers[0] if attempt.worker is None else attempt.worker
        tail = log_files.tail(self._contexts.store.logs(attempt.id), worker, _DIAGNOSED_BYTES)
        masker = self._recorder.masker(lease.submission, attempt.job_id)
        return (last_error_line(masker.whole(tail).decode(errors="replace")) or "") if masker else ""

    def blame(self, attempt: Attempt) -> Blame:
        return examination.blame(self._contexts.store.logs(attempt.id), attempt)

    def examine(self, lease: Lease, blame: Blame) -> Health:
        ctx, snapshot = self._open(lease), self._contexts.snapshot(lease.submission)
        monitor = Monitor(ctx)
        try:
            pinned = snapshot.pinned(ctx.spec, deadlines_of(lease) if lease.deadlines else snapshot.deadlines)
            secrets = list(pinned.user_files.secrets.values()) if pinned.user_files else []

            def reinstall() -> None:
                if self._is_queue:
                    self._up_with_clean_copy(monitor, lease, pinned.deadlines)
                else:
                    self._up(monitor, lease, pinned.deadlines)

            health = examination.examine(ctx, blame, secrets, reinstall, is_own=self._is_queue)
        except (TpuvmError, SliceEnded) as error:
            ctx.events.warning(f"The slice could not be checked after the crash: {error}")
            return Health(blame)
        # A check also fails on a slice that is being preempted.
        return Health(blame) if health.problem and monitor.find_loss(await_preemption=True) else health

    def discard(self, lease: Lease) -> None:
        ctx = self._open(lease)
        if group := lookup.find(ctx.cloud, ctx.ref):
            setbacks.note_sick(ctx.cloud, group, ctx.clock.now())
        if self._is_queue:
            self.delete(lease)
        else:
            examination.delete_users_slice(ctx)

    def has_results(self, lease: Lease, job: Job) -> bool:
        return self._recorder.has_results(self._open(lease), job)

    def set_deadlines(self, lease: Lease, deadlines: Deadlines) -> None:
        ctx = self._open(lease)
        group = lookup.find(ctx.cloud, ctx.ref)
        if group is None or not group.ready:
            return
        for node in group.slices:
            metadata = deadlines.within(node.metadata)
            ctx.cloud.backend_of(node).update(node, SliceUpdate(metadata=metadata))
            ownership.record_metadata(ctx.cloud, group, node.name, metadata)
        fleet = connected(ctx)
        group = lookup.require(ctx.cloud, ctx.ref)
        found = limits.enforcement_of(ctx, fleet, group, observe(fleet, holders=False))
        if found and found.unenforced(deadlines):
            raise TpuvmError(f"{lease.name} does not take its share of the budget: {'; '.join(found.problems)}")

    def delete(self, lease: Lease) -> None:
        ctx = self._open(lease)
        outages.retry(
            lambda: teardown.delete_slice(ctx, self._contexts.is_ours), ctx.events, ctx.clock, seconds=math.inf
        )
        published_usage.publish_own(ctx)
