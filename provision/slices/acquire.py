"""Converge on exactly one ready slice: look, take one step, and look again.

Nothing is assumed about a change that was sent. So a lost reply, or an earlier `up` that was killed, needs no
handling of its own: the next look shows what happened.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from provision.cloud import failures
from provision.cloud.failures import OUTAGES, CloudError, Kind
from provision.cloud.model import DEAD_REQUEST_STATES, Order, Slice
from provision.context.target import Target
from provision.errors import NoCapacity, TpuvmError
from provision.slices import delete, lookup, outages, ownership, plan
from provision.slices.changes import Change, ChangeKind
from provision.slices.labels import Identity, owner_of
from provision.slices.lookup import Group
from provision.slices.orders import Wanted
from provision.slices.plan import QUEUEING, Step, Update, next_step
from provision.slices.restart import Restart
from provision.slices.zones import ZoneSearch
from provision.state import locks
from provision.text import format_duration

_SETTLE_SECONDS = 3 * 3600  # provisioning has taken two hours and succeeded
_QUEUE_SECONDS = 3600  # with no `wait`
_LEAST_OUTAGE_SECONDS = 60  # however little is left of a wait, since only a look can end it cleanly
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 10.0
_MOST_CHANGES = 12
_NOT_ABOUT_CAPACITY = {*OUTAGES, Kind.EXISTS, Kind.NOT_FOUND, Kind.FORBIDDEN, Kind.REFUSED} - {Kind.RATE_LIMIT}


@dataclass
class Acquirer:
    target: Target
    wanted: Wanted
    orders: Callable[[], list[Order]]  # asked for only if a slice has to be created
    vet: Callable[[Group], None]  # raises unless a slice that turns up may be used
    add_key: bool
    changes: list[Change] = field(default_factory=list)
    _hunt: ZoneSearch | None = None
    _tried: set[str] = field(default_factory=set)
    _pending: str | None = None  # the zone whose create has neither failed nor given a slice
    _queued_until: float | None = None
    _attempts: dict[tuple[ChangeKind, str], int] = field(default_factory=dict)  # by kind of change and node
    _started: float = field(default_factory=time.monotonic)

    def acquire(self, group: Group | None) -> Group:
        restart = Restart(self.target)
        pause = _FIRST_PAUSE
        while True:
            locks.raise_if_cancelled(self.target.name)
            if group:
                ownership.record_slice(self.target, group)
            step = next_step(group)
            if group is None:
                self._create()
            elif step is Step.DISCARD:
                self._discard(group)
            elif step is Step.START:
                self._change(Change(ChangeKind.START, f"start {group.name}"), group.name, partial(restart.begin, group))
            elif step is Step.WAIT:
                self._wait(group)
            elif not restart.finish(group) and not self._update(group):
                if group.zone in self._tried:
                    self.changes.append(Change(ChangeKind.CREATE, self.wanted.describe([group.zone])))
                return group
            if group is None:
                pause = _FIRST_PAUSE  # The search for a zone sets its own pace.
            elif self._waited > self.wanted.spec.wait + _SETTLE_SECONDS:
                raise TpuvmError(f"{self.target.title} is still {group.state} after {format_duration(self._waited)}")
            else:
                self._sleep(pause)
                pause = min(pause * 1.4, _LONGEST_PAUSE)
            group = self._look_through_outages(group)

    @property
    def _waited(self) -> float:
        return time.monotonic() - self._started

    def _look_through_outages(self, last_seen: Group | None) -> Group | None:
        """An outage is waited out for as long as what was last seen would have been waited for."""
        limit = self.wanted.spec.wait + _SETTLE_SECONDS
        if last_seen and last_seen.state in QUEUEING:
            limit = self.wanted.spec.wait or _QUEUE_SECONDS
        return outages.retry(self.target, self._look, seconds=max(limit - self._waited, _LEAST_OUTAGE_SECONDS))

    def _look(self) -> Group | None:
        locks.raise_if_cancelled(self.target.name)
        zones = [self.target.binding.zone] if self.target.binding else []
        found = lookup.same_name_slices(self.target, self.target.cloud.tpu.inventory(), [*zones, *self._tried])
        live = sorted((group for group in found if not group.dead), key=lambda group: (group.created, group.zone))
        if self._tried and len(live) > 1:
            # Another `up` got one elsewhere at the same time. Both see the same order, and the later one yields.
            for late in live[1:]:
                if late.zone in self._tried and late.owner == owner_of(self.target):
                    self.target.events.notice(f"Another `up` got {self.target.title} first, in {live[0].zone}.")
                    delete.remove(self.target, late)
                    self._tried.discard(late.zone)
            found, self._pending = live[:1], None
        group = lookup.choose(self.target, found)
        if group:
            self.vet(group)
        return group

    def _create(self) -> None:
        spec = self.wanted.spec
        prepared = outages.retry(self.target, self.orders, seconds=max(spec.wait, _LEAST_OUTAGE_SECONDS))
        orders = {order.zone: order for order in prepared}
        if self._hunt is None:
            self._hunt = ZoneSearch(
                list(orders), spec.wait, self.target.events, sleep=self._sleep, reserved=spec.reserved
            )
        self._settle_pending(CloudError(Kind.PREEMPTED, "The slice was gone again as soon as it was made."))
        zone = self._hunt.next_zone()
        if zone is None:
            raise self._out_of_luck(self._hunt)
        if self._tried and self._look_through_outages(None):
            return  # An unanswered create has shown up after all.
        self.target.bind(zone)
        self._tried.add(zone)
        ownership.record_order(self.target, orders[zone])
        locks.raise_if_cancelled(self.target.name)
        try:
            if spec.uses_queue:
                share = self._hunt.queue_share()
                self._queued_until = share and time.monotonic() + share
                self.target.cloud.tpu.enqueue(orders[zone], share)
            else:
                self.target.cloud.tpu.create(orders[zone])
            self._pending = zone
        except CloudError as error:
            if error.kind is Kind.EXISTS:
                self._tried.discard(zone)
            if error.kind not in OUTAGES:
                ownership.forget(self.target, spec.name, zone)
            self._hunt.failed(zone, error)

    def _sleep(self, seconds: float) -> None:
        for start in range(math.ceil(seconds)):
            locks.raise_if_cancelled(self.target.name)
            time.sleep(min(1, seconds - start))

    def _settle_pending(self, error: CloudError) -> None:
        if self._hunt and self._pending:
            self._hunt.failed(self._pending, error)
        self._pending = None

    def _discard(self, group: Group) -> None:
        if group.zone not in self._tried:
            self.changes.append(plan.deletion(group))
        delete.remove(self.target, group)
        if (request := group.request) and request.failure:
            self._settle_pending(
                failures.from_operation(request.failure_code, request.failure, self.target.cloud.project)
            )

    def _wait(self, group: Group) -> None:
        waited = self._waited
        self.target.events.status(group.zone, group.state)
        if group.state == "HIDDEN":
            raise TpuvmError(
                f"Google has hidden {self.target.title}, and does not say why", hint="ask Google's support"
            )
        if group.state not in QUEUEING:
            return
        if self._queued_until is None and waited > (self.wanted.spec.wait or _QUEUE_SECONDS):
            raise NoCapacity(
                f"{self.target.title} is still in the queue in {group.zone}, after {format_duration(waited)}"
            )
        if self._queued_until and time.monotonic() > self._queued_until and group.state == QUEUEING[-1]:
            delete.remove(self.target, group)
            self._settle_pending(CloudError(Kind.STOCKOUT, "None came while the request was queued."))

    def _update(self, group: Group) -> bool:
        """Make one change that the slices lack, if there is one. Metadata has no etag, so the next look checks it."""
        identity = Identity(self.target.cloud.project, group.zone, group.name, owner_of(self.target))
        for one in group.slices:
            if needed := plan.updates(self.wanted, identity, group, one, add_key=self.add_key):
                self._change(needed[0].change, one.name, partial(self._send, group, one, needed[0]))
                return True
        return False

    def _send(self, group: Group, node: Slice, update: Update) -> None:
        self.target.cloud.tpu.update(node, **{update.field: update.value})
        if update.field == "metadata":
            ownership.record_metadata(self.target, group, node.name, update.value)

    def _change(self, change: Change, node: str, call: Callable[[], None]) -> None:
        self.target.events.status(self.target.name, change.text)
        key = change.kind, node
        if key not in self._attempts:
            self._attempts[key] = 0
            self.changes.append(change)
        if self._attempts[key] >= _MOST_CHANGES:
            raise TpuvmError(f"cannot {change.text}: the change does not last, so something else keeps undoing it")
        try:
            call()
        except CloudError as error:
            if error.kind in OUTAGES:
                outages.warn(self.target, error)
                return  # Only the deadline of the whole wait limits these.
            if error.kind in (Kind.STOCKOUT, Kind.QUOTA, Kind.RESERVATION):
                raise NoCapacity(f"cannot {change.text}: {error.message}") from error
            is_last = self._attempts[key] + 1 >= _MOST_CHANGES
            if is_last or error.kind not in (Kind.EXISTS, Kind.PREEMPTED, Kind.NOT_FOUND):
                raise
        self._attempts[key] += 1

    def _out_of_luck(self, hunt: ZoneSearch) -> TpuvmError:
        lines = [f"{zone}: {error.kind.value}. {error.message}" for zone, error in hunt.failures.items()]
        kinds = {error.kind for error in hunt.failures.values()}
        hint = "try other zones or another tier, or keep trying with --wait 6h or --queued"
        if Kind.QUOTA in kinds:
            hint = "ask for more quota at https://console.cloud.google.com/iam-admin/quotas, or try another tier"
            inventory = outages.retry(
                self.target, lambda: self.target.cloud.tpu.inventory(), seconds=_LEAST_OUTAGE_SECONDS
            )
            requests = inventory.requests
            if dead := [request for request in requests if request.state in DEAD_REQUEST_STATES]:
                lines += [f"the {r.state} request {r.name} in {r.zone} still holds quota" for r in dead]
                hint = "`tpuvm gc` removes our dead requests; `gcloud compute tpus queued-resources delete` any other"
        failure: type[TpuvmError] = NoCapacity
        if kinds <= _NOT_ABOUT_CAPACITY:
            failure = TpuvmError
            hint = "\n".join(dict.fromkeys(error.hint for error in hunt.failures.values() if error.hint))
        return failure("\n  - ".join([f"no zone gave {self.wanted.accelerator.name}:", *lines]), hint=hint)
