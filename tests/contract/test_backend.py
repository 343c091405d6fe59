"""What every `SliceBackend` promises. The same tests run on each real back end, on the local cloud, and on the fake."""

import dataclasses

import pytest

from provision.catalog.accelerators import all_types
from provision.cloud.client import Cloud
from provision.cloud.config import CloudConfig
from provision.cloud.failures import CloudError, Kind
from provision.cloud.group import groups_in
from provision.cloud.model import COMPUTE_ENGINE, TPU_API, Order, SliceUpdate
from provision.cloud.states import EndReason, State
from tests.support.clock import FakeClock
from tests.support.fake_cloud import STEP_SECONDS, FakeBackend
from tests.support.lab import PROJECT, wait_until

pytestmark = pytest.mark.xdist_group("contract")

ZONE, OTHER_ZONE = "us-east5-a", "europe-west4-b"
HOST, POD = "v5p-8", "v5p-16"  # Every back end has these.
LABELS, TAGS, METADATA = {"team": "lm"}, ["web"], {"note": "kept"}


class World:
    """A back end, and the means to change what Google would do behind it."""

    def order(self, type=HOST, **fields):
        given = {"labels": LABELS, "tags": TAGS, "metadata": METADATA, "backend": self.backend.name, **fields}
        accelerator = all_types()[type]
        runtime = accelerator.chip.runtime if self.has_requests else accelerator.compute.image_family
        return Order("lab", ZONE, accelerator, runtime, "default", **given)

    @property
    def has_requests(self):
        """Otherwise a slice waits by itself, and there is no multislice."""
        return self.backend.name != COMPUTE_ENGINE

    def groups(self, zone=None):
        return groups_in(self.backend.inventory(zone))

    def reaches(self, state):
        return self.wait(lambda: next((group for group in self.groups() if group.state is state), None))

    def make(self, **fields):
        self.backend.create(self.order(**fields))
        return self.reaches(State.READY)

    def delete_all(self):
        def is_empty():
            groups = self.groups()
            for group in groups:
                if group.state is not State.DELETING and not self.backend.why_cannot_delete_yet(group):
                    try:
                        self.backend.delete(group)
                    except CloudError as error:
                        # A preempted slice's request may start to suspend between the listing and this call.
                        assert error.kind is Kind.BUSY
            for leftover in self.backend.inventory().leftovers:
                self.backend.delete_leftover(leftover)
            return not groups

        self.wait(is_empty)


class InMemory(World):
    def __init__(self):
        self.clock = FakeClock()
        self.backend = FakeBackend(self.clock)

    def wait(self, condition):
        for _ in range(100):
            if result := condition():
                return result
            self.clock.sleep(STEP_SECONDS)
        pytest.fail("it never happened")

    def set_capacity(self, *, available):
        self.backend.stocked_from[ZONE] = 0 if available else float("inf")

    def set_unreachable(self, zones):
        self.backend.unreachable = zones

    def preempt(self):
        self.backend.preempt(ZONE, "lab")


class OnLocalCloud(World):
    def __init__(self, lab, name):
        self.lab = lab
        self.backend = Cloud(PROJECT, CloudConfig(lab.cloud.settings(), local=True)).backends[name]

    def wait(self, condition):
        return wait_until(condition)

    def set_capacity(self, *, available):
        self.lab.conditions(zones={} if available else {ZONE: "none"})

    def set_unreachable(self, zones):
        self.lab.conditions(unreachable=zones)

    def preempt(self):
        self.lab.cloud.steer("preempt", name="lab")


@pytest.fixture(params=["fake", TPU_API, COMPUTE_ENGINE])
def world(request):
    if request.param == "fake":
        yield InMemory()
        return
    world = OnLocalCloud(request.getfixturevalue("shared_lab"), request.param)
    yield world
    world.set_unreachable([])
    world.delete_all()
    world.set_capacity(available=True)


def failure_of(call, *arguments):
    with pytest.raises(CloudError) as caught:
        call(*arguments)
    return caught.value.kind


def test_a_slice_is_listed_as_it_was_ordered_until_it_is_deleted(world):
    backend = world.backend
    order = world.order(type=POD)
    backend.create(order)
    world.reaches(State.READY)
    (group,) = world.groups()
    one = group.first
    assert (group.name, group.zone, group.backend, group.request) == ("lab", ZONE, backend.name, None)
    assert (group.state, group.shown_state, group.end_reason, group.billed) == (State.READY, "READY", None, True)
    assert (one.type, one.tier, one.runtime_version) == (POD, "on-demand", order.runtime_version)
    assert (one.labels, one.tags) == (LABELS, TAGS) and METADATA.items() <= one.metadata.items()
    assert one.network.endswith("/global/networks/default") and one.id and one.created
    assert len({worker.internal_ip for worker in one.workers}) == 2
    assert world.groups(ZONE) == [group] and world.groups(OTHER_ZONE) == []
    assert backend.self_delete_plan(group) == backend.self_delete_plan(order)
    assert backend.why_cannot_stop(group) and backend.why_cannot_delete_yet(group) is None
    assert f" lab --zone {ZONE}" in backend.delete_command(group)
    world.wait(lambda: [bool(facts.host_key) for facts in backend.guest_facts(one)] == [True, True])
    assert failure_of(backend.create, order) is Kind.EXISTS

    backend.delete(group)
    assert (world.groups(), backend.inventory().leftovers) == ([], [])
    assert failure_of(backend.delete, group) is Kind.NOT_FOUND
    assert world.make().first.id != one.id


@pytest.mark.parametrize("type", [HOST, POD])
def test_an_update_replaces_only_the_fields_that_it_gives(world, type):
    one = world.make(type=type).first
    for fields in ({"labels": {"team": "rl"}}, {"tags": []}, {"metadata": {"other": "value"}}):
        world.backend.update(one, SliceUpdate(**fields))
        expected = dataclasses.replace(one, **fields)
        one = world.groups()[0].first
        assert one == expected


def test_a_slice_that_can_stop_starts_again(world):
    group = world.make()
    if world.backend.why_cannot_stop(group):
        pytest.skip("this back end stops no slice")
    world.backend.stop(group)
    stopped = world.reaches(State.STOPPED)
    assert (stopped.shown_state, stopped.end_reason, stopped.billed) == ("STOPPED", EndReason.BY_USER, False)
    world.backend.start(stopped)
    started = world.reaches(State.READY)
    assert (started.first.id, started.end_reason) == (group.first.id, None)


def test_a_stockout_leaves_nothing(world):
    world.set_capacity(available=False)
    assert failure_of(world.backend.create, world.order()) is Kind.STOCKOUT
    assert world.groups() == []


@pytest.mark.parametrize("queued", [False, True])
def test_a_preempted_slice_has_ended_and_keeps_its_name(world, queued):
    assert world.backend.why_cannot_stop(world.make(type=POD, tier="spot", queued=queued))
    world.preempt()
    group = world.reaches(State.ENDED)
    assert (group.name, group.end_reason, group.billed) == ("lab", EndReason.PREEMPTED, False)
    assert (group.first.tier, group.first.labels) == ("spot", LABELS)
    assert failure_of(world.backend.create, world.order(type=POD, queued=queued)) is Kind.EXISTS
    world.delete_all()
    assert world.groups() == []


def test_the_history_tells_a_preemption_from_a_deletion(world):
    assert world.backend.end_reason_from_history(ZONE, "never-made") is None
    group = world.make(type=POD, tier="spot")
    world.preempt()
    world.reaches(State.ENDED)
    assert world.backend.end_reason_from_history(ZONE, "lab") is EndReason.PREEMPTED
    world.backend.delete(group)
    assert world.backend.end_reason_from_history(ZONE, "lab") is EndReason.BY_USER


def test_a_queued_order_waits_for_capacity_and_is_deleted_with_all_its_slices(world):
    world.set_capacity(available=False)
    order = world.order(type=POD, queued=True, count=2 if world.has_requests else 1)
    world.backend.create(order)
    waiting = world.reaches(State.QUEUED)
    assert (waiting.workers, waiting.count, waiting.first.labels, waiting.billed) == ([], order.count, LABELS, False)
    assert waiting.queued

    world.set_capacity(available=True)
    group = world.reaches(State.READY)
    assert (group.name, group.backend, group.slice_names) == ("lab", world.backend.name, order.slice_names)
    plan = world.backend.self_delete_plan(group)
    assert plan == world.backend.self_delete_plan(order)
    assert plan.backend == world.backend.name and len(set(plan.nodes)) == order.count
    assert plan.project == group.first.network.split("/")[1]
    world.backend.delete(group)
    assert world.groups() == []


def test_a_waiting_request_can_be_deleted(world):
    world.set_capacity(available=False)
    world.backend.create(world.order(type=POD, queued=True))
    waiting = world.reaches(State.QUEUED)
    assert world.backend.why_cannot_delete_yet(waiting) is None
    world.backend.delete(waiting)
    assert world.groups() == []


def test_a_request_expires_as_a_stockout(world):
    if not world.has_requests:
        pytest.skip("a managed group waits without end")
    world.set_capacity(available=False)
    world.backend.create(world.order(queued=True, queue_seconds=1))
    group = world.reaches(State.ENDED)
    assert (group.end_reason, group.request.failure.kind) == (EndReason.EXPIRED, Kind.STOCKOUT)


def test_a_zone_that_cannot_be_listed_is_named(world):
    world.make()
    world.set_unreachable([ZONE])
    inventory = world.backend.inventory()
    assert (inventory.slices, inventory.unreachable) == ([], [ZONE])


def test_only_real_types_are_offered(world):
    assert world.backend.offers(ZONE, HOST) and not world.backend.offers(ZONE, "v5p-9")
