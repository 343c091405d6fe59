"""Wait and look at the cloud on a job's behalf, for as long as the job is still meant to be recovered."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from provision.cloud.failures import CloudError
from provision.cloud.group import Group
from provision.cloud.model import COMPUTE_ENGINE
from provision.cloud.states import EndReason, State
from provision.context.context import Context
from provision.events import Relay
from provision.execution.attempt import Attempt
from provision.jobcontrol.recovery.decisions import Observation
from provision.jobcontrol.recovery.preemption import Loss, LossReason, apparent_loss
from provision.jobcontrol.recovery.record import JobRecord, Step
from provision.jobcontrol.store import JobStore
from provision.slices import lookup, outages, preemption
from provision.slices.deadlines import Deadlines
from provision.state import locks
from provision.workers.access import fleet_of

T = TypeVar("T")
_EXPLANATION_SECONDS = 300
_DOWN_SECONDS = 900


class RecoveryEnded(Exception):
    """Ends a wait, with what was seen. It is no TpuvmError, so that nothing on its way takes it for a failure."""

    def __init__(self, seen: Observation) -> None:
        super().__init__(seen)
        self.seen = seen


class Monitor:
    """Keep one for as long as the job is watched: it holds credentials that could not be loaded again later."""

    def __init__(self, ctx: Context, store: JobStore, record: JobRecord) -> None:
        self.store = store
        self.record = record
        self.ctx = ctx.with_snapshot(record.pinned.spec, Relay(ctx.events, self.check))
        self.failed_starts = 0

    @property
    def preemptible(self) -> bool:
        recorded = self.record.snapshot.preemptible
        return self.ctx.spec.tier in ("spot", "preemptible") if recorded is None else recorded

    def advance(self, step: Step) -> None:
        self.record.step = step
        self.store.save(self.record)

    def observation(self, *, attempt: Attempt | None = None, loss: Loss | None = None) -> Observation:
        now = self.ctx.clock.now().timestamp()
        return Observation(now, self.preemptible, cancelled=self.store.is_cancelled(), attempt=attempt, loss=loss)

    def check(self) -> None:
        seen = self.observation()
        if seen.cancelled or (self.record.step is Step.RESTORE and self.record.lifetime_is_over(seen.now)):
            raise RecoveryEnded(seen)

    def pause(self, seconds: float) -> None:
        for _ in range(round(seconds)):
            self.check()
            self.ctx.clock.sleep(1)

    def with_retries(self, call: Callable[[], T]) -> T:
        """This machine's network may be down, or its login expired, for hours. Only `check` ends the wait."""
        return outages.retry(call, self.ctx.events, self.ctx.clock, seconds=math.inf)

    def find_slice(self) -> Group | None:
        """The slice, with no judgement of its absence, which is normal between two slices."""
        return self.with_retries(lambda: lookup.find(self.ctx.cloud, self.ctx.ref))

    def find_loss(self, *, await_preemption: bool = False) -> Loss | None:
        """What became of the job's slice, or None if it is well. Raises RecoveryEnded if somebody ended it."""
        group = self.find_slice()
        if await_preemption and group and group.ready and (route := self.ctx.known_route()):
            ready, fleet = group, fleet_of(self.ctx, route)
            group = self.with_retries(
                lambda: preemption.look_after_failure(self.ctx.cloud, ready, fleet, self.ctx.events, self.ctx.clock)
            )
        group = self._once_explained(group)
        loss = apparent_loss(group)
        if loss and loss.on_purpose:
            if not self._taken_by_google(group):
                self._let_down_finish()
                raise RecoveryEnded(self.observation(loss=loss))
            loss = replace(loss, reason=LossReason.PREEMPTED)
        if group and not group.metadata_hidden:
            self.record.deadlines = Deadlines.anchored(group.first)
        return loss

    def _once_explained(self, group: Group | None) -> Group | None:
        """A VM stops in the same way for a preemption as for a person, and Google may record which it was later."""
        for _ in range(_EXPLANATION_SECONDS // 2):
            if group is None or group.state is not State.STOPPING or group.end_reason:
                break
            self.pause(2)
            group = self.find_slice()
        return group

    def _taken_by_google(self, group: Group | None) -> bool:
        """A preempted node is reported to stop or vanish at times. A request says by itself who ended it."""
        binding = self.ctx.binding
        if not self.preemptible or binding is None or (group and group.request):
            return False
        try:
            reason = self.with_retries(
                lambda: self.ctx.cloud.end_reason_from_history(binding.zone, self.ctx.name, binding.backend)
            )
        except CloudError:
            return False
        had_request = binding.backend != COMPUTE_ENGINE and self.ctx.spec.uses_queue
        return not had_request and reason is EndReason.PREEMPTED

    def _let_down_finish(self) -> None:
        """`down` and `stop` cancel a recovery only once they have succeeded."""
        clock = self.ctx.clock
        deadline = clock.monotonic() + _DOWN_SECONDS
        while locks.holder(self.ctx.name) is not None and clock.monotonic() < deadline:
            self.pause(1)
        self.check()
