"""A cloud in memory, on a fake clock. tests/contract holds its back end to the same promises as the real ones."""

import contextlib
import dataclasses
import itertools
import math
from types import SimpleNamespace

from provision.catalog.accelerators import all_types
from provision.cloud.client import Cloud
from provision.cloud.config import CloudConfig
from provision.cloud.failures import CloudError, Kind
from provision.cloud.model import GuestFacts, Inventory, QueuedRequest, SelfDeletePlan, Slice, Worker, network_path
from provision.cloud.states import IN_QUEUE, EndReason, State

PROJECT = "p"
STEP_SECONDS = 30  # How long a request takes over each of its steps.
_END_REASONS = {State.STOPPED: EndReason.BY_USER, State.DELETING: EndReason.BY_USER, State.ENDED: EndReason.FAILED}


def in_state(resource, state, end_reason=None):
    """Its `shown_state` is no API's word where it need not be, so code that compared it would fail on the fake."""
    word = state.name if state in (State.READY, State.STOPPED) else f"fake-{state.name.lower()}"
    return dataclasses.replace(
        resource, state=state, shown_state=word, end_reason=end_reason or _END_REASONS.get(state)
    )


@dataclasses.dataclass
class _Failure:
    call: str
    kind: Kind
    zone: str | None
    times: float
    skip: int
    until: float
    after: bool


class FakeApi:
    """Records calls, and fails those that a test has asked it to."""

    def __init__(self, clock):
        self.clock = clock
        self.calls = []  # Each change that was asked for, as (call, zone, time).
        self._failures = []

    def intercept(self, name, action):
        """Every change goes through this, so a test can replace it to act between two of them."""
        return action()

    def fail(self, call, kind, *, zone=None, times=math.inf, skip=0, until=math.inf, after=False):
        """With `after`, the call is carried out first, as when only its reply is lost."""
        self._failures.append(_Failure(call, kind, zone, times, skip, until, after))

    def recover(self):
        self._failures.clear()

    def zones_of(self, call):
        return [zone for name, zone, _ in self.calls if name == call]

    def _call(self, name, zone, action, *, changes=True):
        if changes:
            self.calls.append((name, zone, self.clock.monotonic()))
        for failure in self._failures:
            is_active = failure.times > 0 and self.clock.monotonic() < failure.until
            if not (failure.call == name and is_active and failure.zone in (None, zone)):
                continue
            if failure.skip:
                failure.skip -= 1
                continue
            failure.times -= 1
            if failure.after:
                with contextlib.suppress(CloudError):
                    action()
            raise CloudError(failure.kind, f"the fake failed {name}")
        return self.intercept(name, action) if changes else action()


class FakeBackend(FakeApi):
    def __init__(self, clock, name="fake"):
        super().__init__(clock)
        self.name = name
        self.slices = {}  # Both of these are by (zone, name).
        self.requests = {}
        self.stocked_from = {}  # When each zone first has capacity. A zone that is not here always has.
        self.unreachable = []
        self.updates_when_stopped = True
        self._history = {}
        self._ids = itertools.count(1)
        self._timers = []

    # What a test does behind tpuvm's back.

    def later(self, seconds, action):
        self._timers.append((self.clock.monotonic() + seconds, action))

    def set_state(self, zone, name, state, end_reason=None):
        self.slices[zone, name] = in_state(self.slices[zone, name], state, end_reason)

    def preempt(self, zone, name):
        self._history[zone, name] = EndReason.PREEMPTED
        if request := self.requests.get((zone, name)):
            self._remove_slices_of(request)
            self.requests[zone, name] = in_state(request, State.ENDED, EndReason.PREEMPTED)
        else:
            self.set_state(zone, name, State.ENDED, EndReason.PREEMPTED)

    def leftovers(self):
        return [*self.slices, *self.requests]

    # SliceBackend.

    def inventory(self, zone=None):
        def listed(resources):
            return [one for one in resources.values() if zone in (None, one.zone) and one.zone not in self.unreachable]

        def look():
            silent = [one for one in self.unreachable if zone in (None, one)]
            return Inventory(listed(self.slices), listed(self.requests), silent)

        self._run_timers()
        return self._call("inventory", zone, look, changes=False)

    def offers(self, zone, accelerator):
        return accelerator in all_types()

    def create(self, order):
        self._call("create", order.zone, lambda: self._create(order))

    def delete(self, group):
        self._call("delete", group.zone, lambda: self._delete(group))

    def why_cannot_delete_yet(self, group):
        return "it is being provisioned" if group.request and group.request.state is State.CREATING else None

    def delete_command(self, group):
        return f"gcloud fake delete {group.name} --zone {group.zone}"

    def stop(self, group):
        self._call("stop", group.zone, lambda: self._power(group, State.STOPPED))

    def start(self, group):
        self._call("start", group.zone, lambda: self._power(group, State.READY))

    def why_cannot_stop(self, group):
        if group.request or group.preemptible or group.accelerator.is_pod:
            return "the fake stops only one on-demand host"
        return None

    def update(self, target, update):
        self._call("update", target.zone, lambda: self._update(target, update))

    def guest_facts(self, target):
        return [GuestFacts(f"ssh-ed25519 {'A' * 68}", f"w-{index}") for index in range(len(target.workers))]

    def end_reason_from_history(self, zone, name):
        return self._history.get((zone, name))

    def self_delete_plan(self, subject):
        return SelfDeletePlan(self.name, [f"projects/{PROJECT}/{subject.zone}/{name}" for name in subject.slice_names])

    def _run_timers(self):
        due = [timer for timer in self._timers if timer[0] <= self.clock.monotonic()]
        self._timers = [timer for timer in self._timers if timer not in due]
        for _, action in due:
            action()

    def _has_capacity(self, zone):
        return self.clock.monotonic() >= self.stocked_from.get(zone, 0)

    def _create(self, order):
        key = order.zone, order.name
        if key in self.slices or key in self.requests:
            raise CloudError(Kind.EXISTS, "it exists already")
        self._history.pop(key, None)
        asked = [self._asked_for(order, name) for name in order.slice_names]
        if order.queued:
            request = QueuedRequest(
                order.name, order.zone, State.SUBMITTED, asked, backend=self.name, created=self.clock.now()
            )
            self.requests[key] = in_state(request, State.SUBMITTED)
            self._advance_later(order, request.created, self.clock.monotonic() + (order.queue_seconds or math.inf))
        elif self._has_capacity(order.zone):
            self._provision(order, asked[0])
        else:
            raise CloudError(Kind.STOCKOUT, "there is no capacity")

    def _asked_for(self, order, name):
        return Slice(
            name=name,
            zone=order.zone,
            type=order.accelerator.name,
            state=State.UNKNOWN,
            backend=self.name,
            runtime_version=order.runtime_version,
            tier=order.tier,
            labels=order.labels,
            tags=order.tags,
            metadata=order.metadata,
            network=network_path(order.network, PROJECT),
            disks=order.disks,
        )

    def _provision(self, order, asked):
        number = next(self._ids)
        made = dataclasses.replace(
            asked,
            id=str(number),
            workers=[Worker(f"10.0.{number}.{index}", None) for index in range(order.accelerator.workers)],
            request=order.name if order.queued else None,
            created=self.clock.now(),
        )
        self.slices[made.zone, made.name] = in_state(made, State.READY)

    def _advance_later(self, order, created, expires):
        def advance():
            key = order.zone, order.name
            request = self.requests.get(key)
            if request is None or request.created != created:
                return
            if request.state is State.CREATING:
                for asked in request.slices:
                    self._provision(order, asked)
                self.requests[key] = in_state(request, State.READY)
            elif request.state in IN_QUEUE and self._has_capacity(order.zone):
                self.requests[key] = in_state(request, State.CREATING)
                self._advance_later(order, created, expires)
            elif request.state in IN_QUEUE and self.clock.monotonic() > expires:
                failed = dataclasses.replace(request, failure=CloudError(Kind.STOCKOUT, "the request expired"))
                self.requests[key] = in_state(failed, State.ENDED, EndReason.EXPIRED)
            elif request.state in IN_QUEUE:
                self.requests[key] = in_state(request, State.QUEUED)
                self._advance_later(order, created, expires)

        self.later(STEP_SECONDS, advance)

    def _existing(self, resources, target):
        if (target.zone, target.name) not in resources:
            raise CloudError(Kind.NOT_FOUND, "there is no such thing")
        return resources[target.zone, target.name]

    def _remove_slices_of(self, request):
        for asked in request.slices:
            self.slices.pop((asked.zone, asked.name), None)

    def _delete(self, group):
        if group.request:
            request = self._existing(self.requests, group.request)
            if request.state is State.CREATING:
                raise CloudError(Kind.BUSY, "it is being provisioned")
            self._remove_slices_of(request)
            del self.requests[request.zone, request.name]
        else:
            self._existing(self.slices, group)
            del self.slices[group.zone, group.name]
        self._history[group.zone, group.name] = EndReason.BY_USER

    def _power(self, group, state):
        self._existing(self.slices, group)
        self.set_state(group.zone, group.name, state)

    def _update(self, target, update):
        found = self._existing(self.slices, target)
        if found.state is State.STOPPED and not self.updates_when_stopped:
            raise CloudError(Kind.REFUSED, "a stopped slice cannot be updated")
        given = {name: value for name, value in vars(update).items() if value is not None}
        self.slices[target.zone, target.name] = dataclasses.replace(found, **given)


class FakeCompute(FakeApi):
    """One network with a subnet in every region, and its firewall rules."""

    def __init__(self, clock):
        super().__init__(clock)
        self.stored_rules = {}

    def network_exists(self, network):
        return True

    def subnets(self, network, zone):
        return {f"projects/{PROJECT}/regions/{zone.rpartition('-')[0]}/subnetworks/default": "10.0.0.0/16"}

    def rules(self, project):
        return self._call("rules", None, lambda: list(self.stored_rules.values()), changes=False)

    def put_rule(self, rule):
        created = dataclasses.replace(rule, created=self.clock.now())
        self._call("put_rule", None, lambda: self.stored_rules.update({rule.name: created}))

    def delete_rule(self, project, name):
        self._call("delete_rule", None, lambda: self.stored_rules.pop(name, None))


class FakeCloud(Cloud):
    def __init__(self, clock):
        super().__init__(PROJECT, CloudConfig({}))
        self.backend = FakeBackend(clock)
        self.backends = {self.backend.name: self.backend}
        self.compute = FakeCompute(clock)
        self.caller = SimpleNamespace(account=None)

    def backend_for(self, accelerator, asked=None):
        return self.backend
