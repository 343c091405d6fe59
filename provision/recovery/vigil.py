"""Wait and look on a job's behalf, for as long as it is still meant to be brought back."""

import dataclasses
import time
from collections.abc import Callable
from typing import TypeVar

from provision.cloud.failures import PASSING, CloudError
from provision.events import Relay
from provision.lifecycle import groups
from provision.lifecycle.deadlines import Deadlines
from provision.lifecycle.groups import Group
from provision.lifecycle.target import Target
from provision.recovery import losses
from provision.recovery.ledger import Ledger
from provision.state import recoveries

T = TypeVar("T")


class Over(Exception):
    """The job is not to be brought back. Not one of our errors, so that nothing on its way takes it for a failure."""


class Vigil:
    def __init__(self, target: Target, ledger: Ledger) -> None:
        self.ledger = ledger
        self.target = target.frozen(ledger.pinned.spec, Relay(target.events, self.check))

    def check(self) -> None:
        if recoveries.is_called_off(self.ledger.name):
            raise Over("it was called off by `down`, `stop` or `cancel`")
        end = Deadlines(**self.ledger.deadlines).end
        if self.ledger.step == "restore" and end and time.time() > end:
            raise Over("max_lifetime is over")

    def pause(self, seconds: float) -> None:
        for _ in range(round(seconds)):
            self.check()
            time.sleep(1)

    def patiently(self, call: Callable[[], T]) -> T:
        """This machine's network may be down for hours."""
        while True:
            try:
                return call()
            except CloudError as error:
                if error.kind not in PASSING:
                    raise
                self.target.events.warning(f"Still trying: {error.message}")
                self.pause(30)

    def look(self) -> Group:
        group = self.patiently(lambda: groups.find(self.target))
        if how := losses.ended_on_purpose(group):
            raise Over(f"{self.target.title} {how}, by somebody or by a deadline")
        assert group
        self.ledger.deadlines = dataclasses.asdict(Deadlines.anchored(group.first))
        return group
