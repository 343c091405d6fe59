"""Long waits against a cloud that fails for a while, on a clock that only sleeping moves."""

import time
from types import SimpleNamespace
from unittest import mock

import pytest

from provision.cloud.failures import OUTAGES, CloudError, Kind
from provision.cloud.model import Inventory, QueuedRequest, Rule, Slice
from provision.events import Events
from provision.jobs.recovery.preemption import nobody_ended_it
from provision.slices import delete, outages, preemption
from provision.slices.acquire import Acquirer
from provision.slices.cleanup import DeletionPlan, dispose
from provision.slices.labels import Identity
from provision.slices.lookup import groups_in
from provision.ssh.failures import Unreachable

ZONE = "us-central1-a"
LABELS = Identity("p", ZONE, "lab", "ada").labels
EMPTY = Inventory([], [], [])


def node(state, tier="spot"):
    return Inventory([Slice("lab", ZONE, "v3-8", state, id="1", tier=tier, labels=LABELS)], [], [])


def request(state):
    return Inventory([], [QueuedRequest("lab", ZONE, state, node("").slices)], [])


@pytest.fixture
def target(tmp_path, monkeypatch):
    clock = [0.0]
    monkeypatch.setenv("TPUVM_HOME", str(tmp_path))
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(time, "sleep", lambda seconds: clock.__setitem__(0, clock[0] + seconds))
    cloud = mock.Mock(project="p")
    return SimpleNamespace(name="lab", title="'lab'", local=False, binding=None, cloud=cloud, events=Events())


def failing_until(moment, kind, then=lambda: None):
    def call(*_):
        if time.monotonic() < moment:
            raise CloudError(kind, "it is down")
        return then()

    return call


@pytest.mark.parametrize("kind", OUTAGES)
def test_a_deletion_outlasts_an_hour_of_failures(target, kind):
    tpu = target.cloud.tpu
    tpu.delete.side_effect = failing_until(3600, kind, lambda: tpu.deleted())
    tpu.inventory.side_effect = failing_until(1800, kind, lambda: EMPTY if tpu.deleted.called else node("READY"))
    delete.remove(target, groups_in(node("READY"))[0])
    assert tpu.deleted.call_count == 1


def test_a_zone_that_is_left_out_of_a_list_is_not_taken_for_empty(target):
    target.cloud.tpu.inventory.side_effect = [Inventory([], [], [ZONE]), node("READY"), EMPTY]
    delete.remove(target, groups_in(node("READY"))[0])
    assert target.cloud.tpu.delete.call_count == 1


def test_a_refusal_is_not_waited_out(target):
    with pytest.raises(CloudError):
        outages.retry(target, failing_until(10, Kind.FORBIDDEN), seconds=100)
    assert time.monotonic() == 0


def test_rules_wait_for_compute_engine_but_the_slice_does_not(target):
    deleted_at = []
    target.cloud.tpu.inventory.side_effect = [node("READY"), EMPTY]
    target.cloud.tpu.delete.side_effect = lambda _: deleted_at.append(time.monotonic())
    target.cloud.compute.delete_rule.side_effect = failing_until(300, Kind.UNCERTAIN)
    dispose(target, DeletionPlan(groups_in(node("READY")), [Rule("r", "projects/p/global/networks/n", True, ())]))
    assert deleted_at == [0] and time.monotonic() >= 300


@pytest.mark.parametrize("kind", OUTAGES)
@pytest.mark.parametrize(("outage", "ends"), [(3000, Kind.FORBIDDEN), (99_999, None)])
def test_a_queue_wait_outlasts_an_outage_until_its_own_deadline(target, kind, outage, ends):
    def vet(group):
        raise CloudError(Kind.FORBIDDEN, "the request was seen again")

    target.cloud.tpu.inventory.side_effect = failing_until(outage, kind, lambda: request("PROVISIONING"))
    wanted = SimpleNamespace(spec=SimpleNamespace(wait=7200))
    acquirer = Acquirer(target, wanted, list, vet, add_key=True, _started=0)
    with pytest.raises(CloudError) as caught:
        acquirer.acquire(groups_in(request("WAITING_FOR_RESOURCES"))[0])
    assert caught.value.kind is (ends or kind)
    assert time.monotonic() == pytest.approx(min(outage, 7200), abs=31)


@pytest.mark.parametrize(
    ("tier", "answers", "shown_at", "state", "waited"),
    [
        ("spot", False, 120, "PREEMPTED", 120),
        ("spot", False, 9999, "READY", 180),
        ("spot", True, 120, "READY", 0),
        ("on-demand", False, 120, "READY", 0),
    ],
)
def test_only_a_silent_spot_slice_is_watched_for_a_late_preemption(target, tier, answers, shown_at, state, waited):
    target.cloud.tpu.inventory.side_effect = lambda _: node(
        "READY" if time.monotonic() < shown_at else "PREEMPTED", tier
    )
    fleet = mock.Mock()
    fleet.ask.side_effect = None if answers else Unreachable({0: "Connection refused"})
    assert preemption.settled_state(target, groups_in(node("READY", tier))[0], fleet).state == state
    assert time.monotonic() == pytest.approx(waited, abs=5)


@pytest.mark.parametrize(
    ("verbs", "expected"),
    [
        ("create", True),
        ("create delete create update", True),
        ("create delete", False),
        ("create update stop", False),
        ("create reimage", False),
        ("update", False),
        ("", False),
    ],
)
def test_only_a_whole_history_proves_that_google_removed_a_node(verbs, expected):
    assert nobody_ended_it(verbs.split()) is expected
