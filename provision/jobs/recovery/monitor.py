"""Wait and look on a job's behalf, for as long as it is still meant to be brought back."""

import dataclasses
import math
import time
from collections.abc import Callable
from typing import TypeVar

from provision.cloud.failures import CloudError
from provision.context.target import Target
from provision.events import Relay
from provision.jobs.recovery.preemption import ended_on_purpose, nobody_ended_it
from provision.jobs.recovery.record import JobRecord
from provision.polling import polls
from provision.slices import lookup, outages, preemption
from provision.slices.deadlines import Deadlines
from provision.slices.lookup import Group
from provision.ssh.fleet import Fleet
from provision.state import locks, recoveries

T = TypeVar("T")
_DOWN_SECONDS = 900


class Over(Exception):
    """The job is not to be brought back. Not one of our errors, so that nothing on its way takes it for a failure."""


class SliceEnded(Over):
    """The slice seems to have been stopped or deleted on purpose."""


class Monitor:
    def __init__(self, target: Target, ledger: JobRecord) -> None:
        self.ledger = ledger
        self.target = target.frozen(ledger.pinned.spec, Relay(target.events, self.check))

    @property
    def preemptible(self) -> bool:
        return bool(self.ledger.frozen.get("preemptible", self.target.spec.tier in ("spot", "preemptible")))

    @property
    def lifetime_is_over(self) -> bool:
        end = Deadlines(**self.ledger.deadlines).end
        return end is not None and time.time() > end

    def check(self) -> None:
        if recoveries.is_called_off(self.ledger.name):
            raise Over("it was called off by `down`, `stop` or `cancel`")
        if self.ledger.step == "restore" and self.lifetime_is_over:
            raise Over("max_lifetime is over")

    def pause(self, seconds: float) -> None:
        for _ in range(round(seconds)):
            self.check()
            time.sleep(1)

    def with_retries(self, call: Callable[[], T]) -> T:
        """This machine's network may be down, or its login expired, for hours. Only `check` ends the wait."""
        return outages.retry(self.target, call, seconds=math.inf)

    def find(self) -> Group | None:
        """The slice, with no judgement of its absence, which is normal between two slices."""
        return self.with_retries(lambda: lookup.find(self.target))

    def look(self, *, await_preemption: bool = False) -> Group | None:
        """The slice that the job had, or None if Google has removed it. Raises if somebody ended it."""
        group = self.find()
        if await_preemption and group and group.state == "READY" and (route := self.target.known_route()):
            seen, fleet = group, Fleet(self.target.name, route)
            group = self.with_retries(lambda: preemption.settled_state(self.target, seen, fleet))
        if (how := ended_on_purpose(group)) and not self._taken_by_google(group):
            self._let_down_finish()
            raise SliceEnded(f"{self.target.title} {how}, by somebody or by a deadline")
        if group and not group.metadata_hidden:
            self.ledger.deadlines = dataclasses.asdict(Deadlines.anchored(group.first))
        return group

    def _taken_by_google(self, group: Group | None) -> bool:
        """A preempted node is reported to stop or vanish at times. A request says by itself who ended it."""
        binding = self.target.binding
        if not self.preemptible or binding is None or (group and group.request):
            return False
        try:
            verbs = self.with_retries(lambda: self.target.cloud.tpu.operation_verbs(binding.zone, self.target.name))
        except CloudError:
            return False
        return not self.target.spec.uses_queue and nobody_ended_it(verbs)

    def _let_down_finish(self) -> None:
        """`down` and `stop` cancel a recovery only once they have succeeded."""
        for _ in polls(_DOWN_SECONDS, longest=1):
            is_busy = locks.holder(self.target.name) is not None
            self.check()
            if not is_busy:
                return
