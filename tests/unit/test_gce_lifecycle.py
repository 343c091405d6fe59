"""`up`, `ls`, `gc` and `down` on Compute Engine: waiting groups, leftovers, and an API that is out of sight."""

import math

import pytest

from provision.cloud.failures import CloudError, Kind
from provision.cloud.model import COMPUTE_ENGINE
from provision.errors import NoCapacity, TpuvmError
from provision.operations import gc, status
from provision.slices import lookup
from provision.state import bindings
from tests.support.fake_compute import FakeGce

A, B = "us-central1-c", "us-central1-ai1a"
POD, HOST = {"type": "tpu7x-16", "zones": [A]}, {"type": "tpu7x-8", "zones": [A]}
STOCKOUT, QUOTA = "ZONE_RESOURCE_POOL_EXHAUSTED", "QUOTA_EXCEEDED"
POD_CALLS = ["instanceTemplates.insert", "resourcePolicies.insert", "instanceGroupManagers.insert"]


@pytest.fixture
def gce(fake):
    return FakeGce(fake)


def listed(fake):
    return [status.summary(group, local=False) for group in status.all_groups(fake.context())]


def kinds(gce):
    return [name.partition("/")[0] for name in gce.names()]


def interrupt_at(fake, word):
    def hear(subject, text):
        if word in text:
            raise KeyboardInterrupt

    fake.events.status = hear


@pytest.mark.parametrize("code", [STOCKOUT, QUOTA])
def test_a_group_that_is_short_moves_the_search_on(fake, gce, code):
    gce.short[A] = code, math.inf
    group, _ = fake.acquire(type="tpu7x-16", zones=[A, B])
    assert (group.zone, group.backend, len(group.workers)) == (B, COMPUTE_ENGINE, 2)
    assert kinds(gce) == ["instanceGroupManagers", "instanceTemplates", "instances", "instances", "resourcePolicies"]
    assert (bindings.load("lab").backend, bindings.load("lab").zone) == (COMPUTE_ENGINE, B)


@pytest.mark.parametrize(
    ("settings", "stays"),
    [
        (POD, False),
        ({**POD, "wait": 600}, False),
        ({**POD, "wait": 600, "zones": [A, B]}, False),
        ({**POD, "flex_start": True, "max_lifetime": 3600}, False),
        ({**POD, "flex_start": True, "max_lifetime": 3600, "wait": 600, "zones": [A, B]}, False),
        ({**POD, "queued": True}, True),
        ({**POD, "queued": True, "wait": 600}, True),
        ({**POD, "queued": True, "wait": 600, "zones": [A, B]}, True),
        ({**HOST, "queued": True, "wait": 600}, False),
        ({**HOST, "flex_start": True, "max_lifetime": 3600, "wait": 600}, False),
        ({**HOST, "flex_start": True, "max_lifetime": 3600, "wait": 600, "queued": True}, True),
    ],
)
def test_only_queued_leaves_a_slice_waiting_after_a_timeout(fake, gce, settings, stays):
    gce.short = dict.fromkeys([A, B], (STOCKOUT, math.inf))
    started = fake.clock.monotonic()
    with pytest.raises(NoCapacity):
        fake.acquire(**settings)
    assert fake.clock.monotonic() - started >= settings.get("wait", 0)
    assert [(one["state"], one["cost_so_far"]) for one in listed(fake)] == [("WAITING_FOR_RESOURCES", None)] * stays
    fake.down()
    assert gce.names() == []


@pytest.mark.parametrize("queued", [False, True])
def test_ctrl_c_deletes_a_waiting_group_unless_it_was_queued(fake, gce, queued):
    gce.short[A] = STOCKOUT, math.inf
    interrupt_at(fake, "WAITING_FOR_RESOURCES: no capacity. Google says: it is short")
    with pytest.raises(KeyboardInterrupt):
        fake.acquire(**POD, wait=600, queued=queued)
    assert bool(gce.names()) is queued
    assert ["it is short" in one["waiting_reason"] for one in listed(fake)] == [True] * queued


def test_a_later_up_leaves_a_queued_group_its_place(fake, gce):
    gce.short[A] = STOCKOUT, fake.clock.monotonic() + 1000
    with pytest.raises(NoCapacity):
        fake.acquire(**POD, queued=True, wait=60)
    assert fake.acquire(**POD)[0].ready and gce.zones_of("instanceGroupManagers.insert") == [A]


@pytest.mark.parametrize("settings", [{**POD, "wait": 3600}, {**HOST, "queued": True}])
def test_capacity_that_comes_in_time_is_taken(fake, gce, settings):
    gce.short[A] = STOCKOUT, fake.clock.monotonic() + 900
    assert fake.acquire(**settings)[0].ready
    assert gce.zones_of("instanceGroupManagers.delete") == []


@pytest.mark.parametrize("after", [False, True])
@pytest.mark.parametrize("call", POD_CALLS)
def test_a_lost_reply_gives_one_pod_and_no_spare_parts(fake, gce, call, after):
    gce.fail(call, Kind.UNCERTAIN, times=1, after=after)
    assert fake.acquire(**POD)[0].ready
    if not (after and call == POD_CALLS[-1]):
        assert len(gce.names()) == 5
    fake.down()
    assert gce.names() == []


def test_a_repeat_that_google_does_not_recognise_keeps_the_groups_parts(fake, gce):
    gce.fail("instanceGroupManagers.insert", Kind.EXISTS, times=1, after=True)
    assert fake.acquire(**POD)[0].ready and len(gce.names()) == 5


def leave_only_parts(fake, gce):
    fake.acquire(**POD)
    gce.change("instanceGroupManagers", "delete", zone=A, instanceGroupManager="lab")
    gce.add("instanceTemplates", "us-central1", {"name": "lab", "description": "Mine", "properties": {}})
    assert listed(fake) == []


def test_gc_collects_our_parts_and_no_others(fake, gce):
    leave_only_parts(fake, gce)
    assert gc.garbage(fake.context(owner="bob"), shared=False).describe() == []
    plan = gc.garbage(fake.context(), shared=False)
    assert [one.kind for one in plan.leftovers] == ["instance template", "workload policy"]
    gc.collect(fake.context(), plan)
    assert gce.names() == ["instanceTemplates/lab"]


def test_down_removes_parts_that_have_no_group(fake, gce):
    leave_only_parts(fake, gce)
    assert len(fake.down().describe()) == 2 and gce.names() == ["instanceTemplates/lab"]


def test_up_replaces_parts_with_other_settings(fake, gce):
    leave_only_parts(fake, gce)
    group, _ = fake.acquire(type="tpu7x-32", zones=[A])
    assert (group.first.type, kinds(gce).count("instanceTemplates"), kinds(gce).count("resourcePolicies")) == (
        "tpu7x-32",
        2,
        1,
    )


def test_down_names_a_part_that_it_cannot_delete(fake, gce):
    fake.acquire(**POD)
    gce.fail("resourcePolicies.delete", Kind.FORBIDDEN)
    with pytest.raises(TpuvmError, match="There remains:\n  - the workload policy tpuvm-lab-"):
        fake.down()


def test_a_small_vm_is_no_slice_and_keeps_its_name(fake, gce):
    gce.add("instances", A, {"name": "lab", "machineType": "e2-small", "status": "RUNNING"})
    assert listed(fake) == [] and fake.down().describe() == []
    with pytest.raises(TpuvmError, match="taken by a VM that is no TPU"):
        fake.acquire(**HOST)
    assert gce.names() == ["instances/lab"]


@pytest.mark.parametrize(("kind", "warnings"), [(Kind.API_DISABLED, 0), (Kind.FORBIDDEN, 1)])
def test_one_api_works_without_the_other(fake, gce, kind, warnings):
    fake.backend.fail("inventory", kind)
    fake.up(**POD)
    assert [one["backend"] for one in listed(fake)] == [COMPUTE_ENGINE]
    assert sum("cannot be listed" in text for text in fake.events.warnings) == warnings
    fake.down()
    assert (gce.names(), fake.compute.rules("p")) == ([], [])


def test_forbidden_never_means_empty(fake, gce):
    fake.up(**POD)
    rules = fake.compute.rules("p")
    gce.fail("list", Kind.FORBIDDEN)
    fake.clock.sleep(7200)
    assert rules and gc.garbage(fake.context(), shared=False).describe() == []
    assert "Compute Engine cannot be listed" in fake.events.warnings[-1]
    with pytest.raises(CloudError, match="'lab' was last there"):
        fake.down()
    with pytest.raises(CloudError, match="'lab' was last there"):
        lookup.for_up(fake.cloud, fake.context().ref, fake.cloud.inventory(), None)
    assert fake.compute.rules("p") == rules


def test_a_name_that_was_deleted_may_move_to_the_other_api(fake, gce):
    fake.acquire()
    fake.down()
    fake.backend.fail("inventory", Kind.FORBIDDEN)
    assert bindings.load("lab").backend == fake.backend.name
    assert lookup.for_up(fake.cloud, fake.context().ref, fake.cloud.inventory(), None) is None


def test_an_outage_of_compute_engine_does_not_keep_a_tpu_api_slice_billed(fake, gce):
    fake.acquire()
    gce.fail("list", Kind.UNCERTAIN)
    fake.down()
    assert fake.backend.leftovers() == []
