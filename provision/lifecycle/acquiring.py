"""Converge on exactly one ready slice: look, take one step, and look again.

Nothing is assumed about a change that was sent. So a lost reply, or an earlier `up` that was killed, needs no
handling of its own: the next look shows what happened.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from provision.cloud import failures
from provision.cloud.failures import PASSING, CloudError, Kind
from provision.cloud.model import DEAD_REQUEST_STATES, Order
from provision.errors import NoCapacity, TpuvmError
from provision.lifecycle import deadlines, groups, removal
from provision.lifecycle.groups import Group
from provision.lifecycle.hunt import Hunt
from provision.lifecycle.identity import Identity, owner_of
from provision.lifecycle.orders import Wanted
from provision.lifecycle.plan import QUEUEING, Step, amendments, next_step
from provision.lifecycle.target import Target
from provision.waiting import polls
from provision.words import name_duration

_SETTLE_SECONDS = 3 * 3600  # provisioning has taken two hours and succeeded
_QUEUE_SECONDS = 3600  # with no `wait`
_MOST_CHANGES = 12


@dataclass
class Acquirer:
    target: Target
    wanted: Wanted
    orders: Callable[[], list[Order]]  # asked for only if a slice has to be created
    vet: Callable[[Group], None]  # raises unless a slice that turns up may be used
    add_key: bool
    changes: list[str] = field(default_factory=list)
    _hunt: Hunt | None = None
    _tried: set[str] = field(default_factory=set)
    _pending: str | None = None  # the zone whose create has neither failed nor given a slice
    _queued_until: float | None = None
    _attempts: int = 0

    def acquire(self, group: Group | None) -> Group:
        started = time.monotonic()
        pauses = polls(self.wanted.spec.wait + _SETTLE_SECONDS, longest=10)
        while True:
            step = next_step(group)
            if group is None:
                self._create()
            elif step is Step.DISCARD:
                self._discard(group)
            elif step is Step.START:
                self._change(f"start {group.name}", partial(deadlines.start_afresh, self.target.cloud, group.first))
            elif step is Step.WAIT:
                self._wait(group, time.monotonic() - started)
            elif not self._amend(group):
                if group.zone in self._tried:
                    self.changes.append(self.wanted.describe([group.zone]))
                return group
            if group and next(pauses, "over"):  # the hunt sets its own pace
                waited = name_duration(time.monotonic() - started)
                raise TpuvmError(f"{self.target.title} is still {group.state} after {waited}")
            group = self._look()

    def _look(self) -> Group | None:
        zones = [self.target.binding.zone] if self.target.binding else []
        found = groups.namesakes(self.target, self.target.cloud.tpu.inventory(), [*zones, *self._tried])
        live = sorted((group for group in found if not group.dead), key=lambda group: (group.created, group.zone))
        if self._tried and len(live) > 1:
            # Another `up` got one elsewhere at the same time. Both see the same order, and the later one yields.
            for late in live[1:]:
                if late.zone in self._tried and late.owner == owner_of(self.target):
                    self.target.events.notice(f"Another `up` got {self.target.title} first, in {live[0].zone}.")
                    removal.remove(self.target, late)
                    self._tried.discard(late.zone)
            found, self._pending = live[:1], None
        group = groups.choose(self.target, found)
        if group:
            self.vet(group)
        return group

    def _create(self) -> None:
        orders = {order.zone: order for order in self.orders()}
        self._hunt = self._hunt or Hunt(
            list(orders), self.wanted.spec.wait, self.target.events, reserved=self.wanted.spec.reserved
        )
        self._settle_pending(CloudError(Kind.PREEMPTED, "The slice was gone again as soon as it was made."))
        zone = self._hunt.next_zone()
        if zone is None:
            raise self._out_of_luck(self._hunt)
        if self._tried and self._look():  # while we rested, an unanswered create has shown up after all
            return
        self.target.bind(zone)
        self._tried.add(zone)
        try:
            if self.wanted.spec.uses_queue:
                share = self._hunt.queue_share()
                self.target.cloud.tpu.enqueue(orders[zone], share)
                self._queued_until = share and time.monotonic() + share
            else:
                self.target.cloud.tpu.create(orders[zone])
            self._pending = zone
        except CloudError as error:
            if error.kind is Kind.EXISTS:
                self._tried.discard(zone)
            self._hunt.failed(zone, error)

    def _settle_pending(self, error: CloudError) -> None:
        if self._hunt and self._pending:
            self._hunt.failed(self._pending, error)
        self._pending = None

    def _discard(self, group: Group) -> None:
        if group.zone not in self._tried:
            self.changes.append(f"delete {group.name}, which is {group.state}")
        removal.remove(self.target, group)
        if (request := group.request) and request.failure:
            self._settle_pending(
                failures.from_operation(request.failure_code, request.failure, self.target.cloud.project)
            )

    def _wait(self, group: Group, waited: float) -> None:
        self.target.events.status(group.zone, group.state)
        if group.state == "HIDDEN":
            raise TpuvmError(
                f"Google has hidden {self.target.title}, and does not say why", hint="ask Google's support"
            )
        if group.state not in QUEUEING:
            return
        if self._queued_until is None and waited > (self.wanted.spec.wait or _QUEUE_SECONDS):
            raise NoCapacity(
                f"{self.target.title} is still in the queue in {group.zone}, after {name_duration(waited)}"
            )
        if self._queued_until and time.monotonic() > self._queued_until and group.state == QUEUEING[-1]:
            removal.remove(self.target, group)
            self._settle_pending(CloudError(Kind.STOCKOUT, "None came while the request was queued."))

    def _amend(self, group: Group) -> bool:
        """Make one change that the slices lack, if there is one. Metadata has no etag, so the next look checks it."""
        identity = Identity(self.target.cloud.project, group.zone, group.name, owner_of(self.target))
        for one in group.slices:
            for name, (words, value) in amendments(self.wanted, identity, group, one, self.add_key).items():
                self._change(words, partial(self.target.cloud.tpu.update, one, **{name: value}))
                return True
        return False

    def _change(self, words: str, call: Callable[[], None]) -> None:
        self.target.events.status(self.target.name, words)
        self._attempts = self._attempts + 1 if words in self.changes else 1
        if words not in self.changes:
            self.changes.append(words)
        try:
            call()
        except CloudError as error:
            if error.kind in (Kind.STOCKOUT, Kind.QUOTA):
                raise NoCapacity(f"cannot {words}: {error.message}") from error
            if self._attempts >= _MOST_CHANGES or error.kind not in (
                *PASSING,
                Kind.EXISTS,
                Kind.PREEMPTED,
                Kind.NOT_FOUND,
            ):
                raise
        if self._attempts > _MOST_CHANGES:
            raise TpuvmError(f"cannot {words}: the change does not last, so something else keeps undoing it")

    def _out_of_luck(self, hunt: Hunt) -> TpuvmError:
        lines = [f"{zone}: {error.kind.value}. {error.message}" for zone, error in hunt.failures.items()]
        kinds = {error.kind for error in hunt.failures.values()}
        hint = "try other zones or another tier, or keep trying with --wait 6h or --queued"
        if Kind.QUOTA in kinds:
            hint = "ask for more quota at https://console.cloud.google.com/iam-admin/quotas, or try another tier"
            requests = self.target.cloud.tpu.inventory().requests
            if dead := [request for request in requests if request.state in DEAD_REQUEST_STATES]:
                lines += [f"the {r.state} request {r.name} in {r.zone} still holds quota" for r in dead]
                hint = "`tpuvm gc` removes our dead requests; `gcloud compute tpus queued-resources delete` any other"
        failure = TpuvmError if kinds <= {Kind.UNCERTAIN, Kind.BUSY, Kind.EXISTS, Kind.NOT_FOUND} else NoCapacity
        return failure("\n  - ".join([f"no zone gave {self.wanted.accelerator.name}:", *lines]), hint=hint)
