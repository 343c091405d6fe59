"""Converge on exactly one ready slice: look, take one step, and look again.

Nothing is assumed about a change that was sent. So a lost reply, or an earlier `up` that was killed, needs no
handling of its own: the next look shows what happened.
"""

import contextlib
import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Protocol, TypeVar

from provision.clock import Clock
from provision.cloud.client import Cloud
from provision.cloud.failures import NO_CAPACITY, OUTAGES, CloudError, Kind
from provision.cloud.group import Group
from provision.cloud.model import COMPUTE_ENGINE, Order, Slice
from provision.cloud.states import IN_QUEUE, State
from provision.context.ref import SliceRef
from provision.errors import NoCapacity, TpuvmError
from provision.events import Events
from provision.slices import (
    choices,
    delete,
    entrants,
    lookup,
    outages,
    ownership,
    plan,
    refusals,
    setbacks,
    usage,
    waiting,
)
from provision.slices.changes import Change, ChangeKind
from provision.slices.labels import Identity
from provision.slices.losers import PROVISION_SECONDS, Losers
from provision.slices.orders import Wanted
from provision.slices.plan import Step, Update, next_step
from provision.slices.race import Race
from provision.slices.restart import Restart
from provision.slices.zones import ZoneSearch
from provision.spec.model import Spec
from provision.state import locks
from provision.text import format_duration

T = TypeVar("T")
_QUEUE_SECONDS = 3600  # This is the limit when there is no `wait`.
_LEAST_OUTAGE_SECONDS = 60  # Only a look can end a wait cleanly, however little is left of it.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 10.0
_MOST_CHANGES = 12


class Bind(Protocol):
    def __call__(self, zone: str, *, backend: str) -> None:
        """Record where a slice is, or is about to be asked for."""


@dataclass
class Acquirer:
    cloud: Cloud
    ref: SliceRef
    owner: str
    events: Events
    clock: Clock
    alternatives: list[Wanted]  # There is one for each entry of `any_of`.
    orders: Callable[[], list[Order]]  # It is called only if a slice has to be created.
    check_usable: Callable[[Group], None]  # It raises unless a slice that turns up may be used.
    bind: Bind
    add_key: bool
    changes: list[Change] = field(default_factory=list)
    has_losers: bool = False  # The name may have entrants of a race that are yet to be withdrawn.

    def __post_init__(self) -> None:
        self.has_waited = False  # Capacity was not there at once: every zone refused, or the request stood in a queue.
        self._search: ZoneSearch | None = None
        self._race: Race | None = None
        self._losers = Losers(self.cloud, self.ref, self.owner, self.clock, self._is_entrant)
        self._places: dict[str, Order] = {}  # The search knows the orders by these keys.
        self._tried: set[str] = set()  # These are zones.
        self._ordered_at: dict[str, datetime] = {}  # The key is the zone.
        self._pending: str | None = None  # The place whose create has neither failed nor given a slice.
        self._queued_until: float | None = None
        self._attempts: dict[tuple[ChangeKind, str], int] = {}  # They are counted by kind of change and by slice.
        self._started = self.clock.monotonic()
        self._may_be_waiting = False  # A slice may be in a queue that only a deletion takes it out of.

    @property
    def _spec(self) -> Spec:
        """The settings that all the alternatives share."""
        return self.alternatives[0].spec

    def _wanted(self, group: Group) -> Wanted:
        matched = choices.best_match([one.spec for one in self.alternatives], group)
        return next(one for one in self.alternatives if one.spec is matched)

    def acquire(self, group: Group | None) -> Group:
        """Call `await_losers` once the slice is set up, since Google may not let all of a race's losers go at once."""
        try:
            group = self._converge(group)
            self._withdraw_losers(group)
            return group
        except BaseException as error:
            # Whoever cancels a command deletes its slice.
            if (self._may_be_waiting or self.has_losers) and not isinstance(error, locks.Cancelled):
                with contextlib.suppress(TpuvmError):  # The caller looks again, and reports what is left.
                    self._withdraw_after(error)
            raise

    def _is_entrant(self, group: Group) -> bool:
        return entrants.is_own(group, self.owner, self._spec.labels)

    def _withdraw_losers(self, winner: Group) -> None:
        """Do what can be done at once. A failure here must not cost the winner."""
        if self.has_losers:
            with contextlib.suppress(CloudError):
                are_gone = self._losers.withdraw(lambda _: winner, self.events, seconds=0)
                self.has_losers = not are_gone or self._race is not None  # An unanswered create may yet show up.

    def await_losers(self, winner: Group, seconds: float = PROVISION_SECONDS) -> None:
        if not self.has_losers:
            return
        try:
            if self._losers.withdraw(lambda _: winner, self.events, seconds=seconds):
                return
            why = "Google does not allow it yet"
        except CloudError as error:
            why = error.message
        zones = ", ".join(group.zone for group in self._losers.remaining) or "other zones"
        self.events.warning(
            f"The race's requests in {zones} are not withdrawn: {why.rstrip('.')}. "
            "A slice that arrives there deletes itself, and `tpuvm gc` removes the rest."
        )

    def _withdraw_after(self, error: BaseException) -> None:
        """Only a second interrupt abandons this. A closed terminal can fail a write before its SIGHUP arrives."""

        def withdraw() -> None:
            if self.has_losers:
                self._leave_race(error)
            if self._may_be_waiting:
                self._withdraw()

        try:
            withdraw()
        except KeyboardInterrupt:
            if not isinstance(error, KeyboardInterrupt):
                withdraw()
            raise

    def _leave_race(self, error: BaseException) -> None:
        """Keep a slice that has arrived or is about to. With no `wait`, one request may stay, as with `queued`."""
        may_wait = isinstance(error, NoCapacity) and not self._spec.wait
        preference = [order.zone for order in self._places.values()]

        def spare(found: list[Group]) -> Group | None:
            best = entrants.leader(found, self.ref.bound_zone)
            if best and best.state in IN_QUEUE:
                queued = {group.zone: group for group in found if group.state in IN_QUEUE and may_wait}
                best = next((queued[zone] for zone in (*preference, best.zone) if zone in queued), None)
            if best:
                self._bind(best.zone, best.backend)
            return best

        with contextlib.suppress(OSError):
            self.events.notice("Withdrawing the race's requests. Google may take minutes; Ctrl-C leaves them to `gc`.")
        self._losers.withdraw(spare, Events(), seconds=PROVISION_SECONDS)

    def _withdraw(self) -> None:
        """Leave nothing that Google could serve, and bill, after the command has ended."""
        assert self.ref.bound_zone and self.ref.bound_backend
        quiet = Events()  # The command's own listener may end any wait by raising.
        look = partial(self.cloud.backends[self.ref.bound_backend].inventory, self.ref.bound_zone)
        inventory = outages.retry(look, quiet, self.clock, seconds=_LEAST_OUTAGE_SECONDS)
        leftovers = [one for one in inventory.leftovers if (one.name, one.owner) == (self.ref.name, self.owner)]
        for group in lookup.same_name_slices(self.cloud, self.ref, inventory, []):
            is_ours = group.owner == self.owner
            if is_ours and waiting.waits_by_itself(group) and not waiting.may_stay(self._spec, group):
                notice = f"Deleting {self.ref.title}, which would be billed once served. --queued keeps it."
                with contextlib.suppress(OSError):  # The command may be ending because its terminal has closed.
                    self.events.notice(notice)
                leftovers += delete.remove(self.cloud, group, quiet, self.clock)
        for leftover in leftovers:
            delete.remove_leftover(self.cloud, leftover, quiet, self.clock)

    def _bind(self, zone: str, backend: str) -> None:
        self.bind(zone, backend=backend)
        self.ref = dataclasses.replace(self.ref, bound_zone=zone, bound_backend=backend)

    def _converge(self, group: Group | None) -> Group:
        restart = Restart(self.cloud, self._spec, self.events, self.clock)
        pause = _FIRST_PAUSE
        while True:
            locks.raise_if_cancelled(self.ref.name)
            if self._spec.race and (group is None or (self._is_entrant(group) and next_step(group) is Step.WAIT)):
                group = self._run_race()
            if group:
                if (group.zone, group.backend) != (self.ref.bound_zone, self.ref.bound_backend):
                    self._bind(group.zone, group.backend)
                ownership.record_slice(self.cloud, group)
                ordered_at = self._ordered_at[group.zone] if group.zone in self._tried else None
                usage.note(self.cloud, group, self.clock.now(), ordered_at)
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
                    setbacks.note_arrival(self.cloud, group)
                    self.changes[:] = [change for change in self.changes if change.kind is not ChangeKind.CLAIM]
                    self.changes.append(Change(ChangeKind.CREATE, self._wanted(group).describe([group.zone])))
                return group
            if group is None:
                pause = _FIRST_PAUSE  # The search for a zone sets its own pace.
            elif self._waited > self._spec.wait + PROVISION_SECONDS:
                raise TpuvmError(f"{self.ref.title} is still {group.shown_state} after {format_duration(self._waited)}")
            else:
                self._sleep(pause)
                pause = min(pause * 1.4, _LONGEST_PAUSE)
            group = self._look_through_outages(group)

    @property
    def _waited(self) -> float:
        return self.clock.monotonic() - self._started

    def _run_race(self) -> Group:
        spec = self._spec
        self._places = self._places or self._places_in_order()
        self._race = self._race or Race(
            self.cloud,
            self._places,
            seconds=spec.wait or _QUEUE_SECONDS,
            expires=bool(spec.wait),
            events=self.events,
            clock=self.clock,
            look=lambda: self._retry(self._same_name_slices, seconds=(spec.wait or _QUEUE_SECONDS) - self._waited),
            is_entrant=self._is_entrant,
            suits=lambda group: not plan.departures(self._wanted(group).spec, group),
            ask=self._ask,
            sleep=self._sleep,
            may_skip_queue=not any(one.spec.replace(race=False).uses_queue for one in self.alternatives),
        )
        self.has_losers = True
        group = lookup.choose(self.ref, self._race.run())
        self.has_waited |= self._race.has_waited
        assert group
        self.check_usable(group)
        return group

    def _look_through_outages(self, last_seen: Group | None) -> Group | None:
        """An outage is waited out for as long as what was last seen would have been waited for."""
        limit = self._spec.wait + PROVISION_SECONDS
        if last_seen and last_seen.state in IN_QUEUE:
            limit = self._spec.wait or _QUEUE_SECONDS
        return self._retry(self._look, seconds=limit - self._waited)

    def _retry(self, call: Callable[[], T], *, seconds: float) -> T:
        return outages.retry(call, self.events, self.clock, seconds=max(seconds, _LEAST_OUTAGE_SECONDS))

    def _same_name_slices(self) -> list[Group]:
        locks.raise_if_cancelled(self.ref.name)
        zones = [self.ref.bound_zone] if self.ref.bound_zone else []
        return lookup.same_name_slices(self.cloud, self.ref, self.cloud.inventory(), [*zones, *self._tried])

    def _look(self) -> Group | None:
        found = entrants.without_losers(self._same_name_slices(), self.ref.bound_zone)
        live = sorted((group for group in found if not group.dead), key=lambda group: (group.created, group.zone))
        if self._tried and len(live) > 1:
            # Another `up` got one elsewhere at the same time. Both see the same order, and the later one yields.
            for late in live[1:]:
                if late.zone in self._tried and late.owner == self.owner:
                    self.events.notice(f"Another `up` got {self.ref.title} first, in {live[0].zone}.")
                    self._delete(late)
                    self._tried.discard(late.zone)
            found, self._pending = live[:1], None
        group = lookup.choose(self.ref, found)
        if group:
            self.check_usable(group)
        return group

    def _create(self) -> None:
        self._places = self._places or self._places_in_order()
        if self._search is None:
            self._search = self._new_search()
        pending = self._places.get(self._pending or "")
        if pending and pending.backend == COMPUTE_ENGINE and pending.waits_in_queue:
            # Google ends a lone VM's wait by deleting it.
            self._fail_pending(CloudError(Kind.STOCKOUT, waiting.NONE_CAME))
        self._fail_pending(CloudError(Kind.PREEMPTED, "The slice was gone again as soon as it was made."))
        place = self._search.next_zone()
        if place is None:
            raise refusals.no_zone_error(self.cloud, self._places, self._search.failures, self.events, self.clock)
        self.has_waited |= place in self._search.failures and self._search.failures[place].kind not in OUTAGES
        if self._tried and self._look_through_outages(None):
            return  # An unanswered create has shown up after all.
        order = self._places[place]
        self._queued_until = None
        if order.waits_in_queue:
            share = self._search.queue_share()
            self._queued_until = None if share is None else self.clock.monotonic() + share
            order = dataclasses.replace(order, queue_seconds=share)
        try:
            self._ask(order)
            self._pending = place
        except CloudError as error:
            self._fail(place, error)

    def _ask(self, order: Order) -> None:
        """The order is written down first, since the reply may be lost."""
        zone = order.zone
        self._bind(zone, order.backend)
        self._tried.add(zone)
        self._ordered_at[zone] = self.clock.now()
        self._may_be_waiting = order.backend == COMPUTE_ENGINE
        ownership.record_order(self.cloud, order, self.clock.now())
        locks.raise_if_cancelled(self.ref.name)
        try:
            self.cloud.backend_of(order).create(order)
        except CloudError as error:
            is_own_entrant = error.kind is Kind.EXISTS and self._spec.race  # An earlier reply was lost.
            if error.kind is Kind.EXISTS:
                self._tried.discard(zone)
            if error.kind not in OUTAGES and not is_own_entrant:
                ownership.forget(self.cloud, order.name, zone)
            raise

    def _places_in_order(self) -> dict[str, Order]:
        places = choices.by_place(self._retry(self.orders, seconds=self._spec.wait))
        if len(places) > 1:
            setbacks.note_vanished(self.cloud, self.ref.name, self.clock.now())
        places, reasons = setbacks.in_order(self.cloud, places, self.clock.now())
        for reason in () if self._spec.race else reasons:  # A race asks every place at once.
            self.events.notice(reason)
        return places

    def _new_search(self) -> ZoneSearch:
        seconds = self._spec.wait
        if any(order.queued and not order.waits_in_queue for order in self._places.values()):
            seconds = seconds or _QUEUE_SECONDS
            self.events.notice(
                f"Compute Engine queues a single host only with --flex-start, so `up` itself keeps asking for "
                f"{format_duration(seconds)}."
            )
        reserved = [place for place, order in self._places.items() if order.tier == "reserved"]
        return ZoneSearch(list(self._places), seconds, self.events, self.clock, sleep=self._sleep, reserved=reserved)

    def _delete(self, group: Group) -> None:
        for leftover in delete.remove(self.cloud, group, self.events, self.clock):
            with contextlib.suppress(CloudError):  # It is free, and `down` reports it if it still resists.
                delete.remove_leftover(self.cloud, leftover, self.events, self.clock)

    def _sleep(self, seconds: float) -> None:
        for start in range(math.ceil(seconds)):
            locks.raise_if_cancelled(self.ref.name)
            self.clock.sleep(min(1, seconds - start))

    def _fail_pending(self, error: CloudError) -> None:
        if self._pending:
            self._fail(self._pending, error)
        self._pending = None

    def _fail(self, place: str, error: CloudError) -> None:
        assert self._search
        setbacks.note_failure(self.cloud, self._places[place], error, self.clock.now())
        self._search.failed(place, error)

    def _discard(self, group: Group) -> None:
        if group.zone not in self._tried:
            self.changes.append(plan.deletion(group))
        self._delete(group)
        if group.failure:
            self._fail_pending(group.failure)

    def _wait(self, group: Group) -> None:
        self._withdraw_losers(group)
        waited = self._waited
        reason = f": {group.waiting_reason}" if group.waiting_reason else ""
        self.events.status(group.zone, f"{group.shown_state}{reason}")
        if group.state is State.HIDDEN:
            raise TpuvmError(f"Google has hidden {self.ref.title}, and does not say why", hint="ask Google's support")
        if group.state not in IN_QUEUE:
            return
        self.has_waited |= group.state is State.QUEUED
        if waiting.waits_by_itself(group):
            return self._wait_for_capacity(group)
        if self._queued_until is None and waited > (self._spec.wait or _QUEUE_SECONDS):
            raise NoCapacity(f"{self.ref.title} is still in the queue in {group.zone}, after {format_duration(waited)}")
        if self._queued_until and self.clock.monotonic() > self._queued_until and group.state is State.QUEUED:
            self._delete(group)
            self._fail_pending(CloudError(Kind.STOCKOUT, waiting.NONE_CAME))

    def _wait_for_capacity(self, group: Group) -> None:
        spec, search = self._wanted(group).spec, self._search
        self._may_be_waiting = True
        deadline = self._queued_until or self._started + (spec.wait or _QUEUE_SECONDS)
        verdict = waiting.judge(
            spec,
            group,
            has_time=self.clock.monotonic() <= deadline,
            has_other_zones=len(search.zones if search else spec.zones) != 1 or len(self.alternatives) > 1,
            is_last_try=search is None or search.is_last_try or self._queued_until is None,
        )
        if verdict is waiting.Verdict.MOVE_ON:
            self._delete(group)
            self._fail_pending(group.failure or CloudError(Kind.STOCKOUT, waiting.NONE_CAME))
        elif verdict is waiting.Verdict.GIVE_UP or self._waited > spec.wait + _QUEUE_SECONDS:
            why = f": {group.waiting_reason}" if group.waiting_reason else ""
            message = f"{self.ref.title} got no capacity in {group.zone} within {format_duration(self._waited)}{why}"
            raise NoCapacity(message, hint=group.failure.hint if group.failure else "")

    def _update(self, group: Group) -> bool:
        """Make one change that the slices need, if there is one. Metadata has no etag, so the next look checks it."""
        identity = Identity(self.cloud.project, group.zone, group.name, self.owner)
        self_delete = self.cloud.backend_of(group).self_delete_plan(group)
        wanted = self._wanted(group)
        for one in group.slices:
            needed = plan.updates(
                wanted, identity, group, one, self_delete=self_delete, now=self.clock.now(), add_key=self.add_key
            )
            if needed:
                self._change(needed[0].change, one.name, partial(self._send, group, one, needed[0]))
                return True
        return False

    def _send(self, group: Group, node: Slice, update: Update) -> None:
        self.cloud.backend_of(node).update(node, update.fields)
        if update.fields.metadata is not None:
            ownership.record_metadata(self.cloud, group, node.name, update.fields.metadata)

    def _change(self, change: Change, node: str, call: Callable[[], None]) -> None:
        self.events.status(self.ref.name, change.text)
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
                outages.warn(self.events, error)
                return  # Only the deadline of the whole wait limits these.
            if error.kind in NO_CAPACITY:
                raise NoCapacity(f"cannot {change.text}: {error.message}") from error
            is_last = self._attempts[key] + 1 >= _MOST_CHANGES
            if is_last or error.kind not in (Kind.EXISTS, Kind.PREEMPTED, Kind.NOT_FOUND):
                raise
        self._attempts[key] += 1
