"""Getting exactly one ready slice, from every state of its name and through every failure of the cloud."""

import math

import pytest

from provision.cloud.failures import Kind
from provision.cloud.states import State
from provision.errors import BadInput, NoCapacity, TpuvmError
from tests.support.fake_lab import A, B, C

HOUR = 3600
CREATE = f"create lab (v3-8, on-demand) in {A}"


@pytest.mark.parametrize(
    ("kind", "tries"),
    [
        (Kind.STOCKOUT, 1),
        (Kind.INTERNAL, 3),
        (Kind.PREEMPTED, 2),
        (Kind.NO_TYPE, 1),
        (Kind.NO_TIER, 1),
        (Kind.NO_QUEUE, 1),
        (Kind.QUOTA, 1),
    ],
)
def test_zones_are_tried_in_order(fake, kind, tries):
    fake.backend.fail("create", kind, zone=A)
    group, changes = fake.acquire(zones=[A, B, C])
    assert fake.backend.zones_of("create") == [A] * tries + [B]
    assert fake.leftovers() == [(B, "lab")] and changes == [f"create lab (v3-8, on-demand) in {B}"]
    assert fake.context().binding.zone == group.zone == B


def test_waiting_retries_only_what_can_succeed(fake):
    fake.backend.fail("create", Kind.NO_TYPE, zone=A)
    fake.backend.stocked_from[B] = 2 * HOUR
    assert fake.acquire(zones=[A, B], wait="3h")[0].zone == B
    assert fake.backend.zones_of("create").count(A) == 1
    assert fake.clock.elapsed == pytest.approx(2 * HOUR, abs=150)


def test_a_rate_limit_is_waited_out_in_the_same_zone(fake):
    fake.backend.fail("create", Kind.RATE_LIMIT, zone=A, until=60)
    fake.acquire(zones=[A, B])
    assert set(fake.backend.zones_of("create")) == {A}


@pytest.mark.parametrize(
    ("kinds", "error_type", "said", "hint"),
    [
        ([Kind.STOCKOUT, Kind.CLOSED_ZONE], NoCapacity, f"{B}: zone closed", "--wait 6h"),
        ([Kind.STOCKOUT, Kind.QUOTA], NoCapacity, f"{B}: quota", "more quota"),
        ([Kind.FORBIDDEN, Kind.STOCKOUT], NoCapacity, f"{A}: no permission", "--wait 6h"),
        ([Kind.FORBIDDEN, Kind.REFUSED], TpuvmError, f"{B}: refused", ""),
    ],
)
def test_when_no_zone_gives_a_slice_each_gives_its_reason(fake, kinds, error_type, said, hint):
    for zone, kind in zip([A, B], kinds, strict=True):
        fake.backend.fail("create", kind, zone=zone)
    with pytest.raises(TpuvmError) as caught:
        fake.acquire(zones=[A, B])
    assert type(caught.value) is error_type and said in caught.value.message and hint in caught.value.hint
    assert fake.leftovers() == []


def test_a_quota_error_lists_the_dead_requests_that_hold_it(fake):
    fake.acquire(name="old", queued=True, spot=True)
    fake.backend.preempt(A, "old")
    fake.backend.fail("create", Kind.QUOTA)
    with pytest.raises(NoCapacity, match=f"request old in {A} still holds quota") as caught:
        fake.acquire(wait="1h")
    assert "tpuvm gc" in caught.value.hint and fake.backend.zones_of("create") == [A, A]


def test_a_queued_request_moves_on_when_its_share_of_the_wait_is_over(fake):
    fake.backend.stocked_from = {A: math.inf, B: math.inf}
    assert fake.acquire(zones=[A, B, C], queued=True, wait="30m")[0].zone == C
    asked_at = [round(time / 60) for call, _, time in fake.backend.calls if call == "create"]
    assert asked_at == [0, 10, 20] and fake.leftovers() == [(C, "lab"), (C, "lab")]


def test_with_no_wait_a_request_is_left_in_the_queue_after_an_hour(fake):
    fake.backend.stocked_from[A] = math.inf
    with pytest.raises(NoCapacity, match="still in the queue"):
        fake.acquire(queued=True)
    assert fake.group().state is State.QUEUED and fake.clock.elapsed == pytest.approx(HOUR, abs=15)


@pytest.mark.parametrize(
    ("state", "spot", "calls", "changes"),
    [
        (State.READY, False, [], []),
        (State.STOPPED, False, ["start"], ["start lab"]),
        (State.STOPPED, True, ["delete", "create"], ["delete lab, which is STOPPED", CREATE]),
        (State.ENDED, False, ["delete", "create"], ["delete lab, which is fake-ended", CREATE]),
    ],
)
def test_what_is_done_to_a_slice_that_is_there(fake, state, spot, calls, changes):
    fake.acquire(spot=spot)
    fake.backend.set_state(A, "lab", state)
    fake.backend.calls.clear()
    group, made = fake.acquire()
    assert group.ready and made == changes and [call for call, _, _ in fake.backend.calls] == calls


@pytest.mark.parametrize("state", [State.CREATING, State.STARTING, State.REPAIRING, State.UNKNOWN])
def test_a_slice_that_may_come_back_is_waited_for_and_not_touched(fake, state):
    fake.acquire()
    fake.backend.set_state(A, "lab", state)
    fake.backend.calls.clear()
    shown = fake.group().shown_state
    fake.backend.later(600, lambda: fake.backend.set_state(A, "lab", State.READY))
    assert fake.acquire()[1] == [] and fake.backend.calls == [] and shown in fake.events.statuses


def test_a_slice_that_is_being_deleted_is_made_again_once_it_has_gone(fake):
    fake.acquire()
    fake.backend.set_state(A, "lab", State.DELETING)
    fake.backend.later(100, fake.backend.slices.clear)
    assert fake.acquire()[1] == [CREATE] and fake.backend.zones_of("delete") == []


@pytest.mark.parametrize(
    ("state", "said", "waited"), [(State.HIDDEN, "has hidden", 0), (State.REPAIRING, "is still", 3 * HOUR)]
)
def test_a_slice_that_does_not_come_back_is_left_as_it_is(fake, state, said, waited):
    fake.existing()
    fake.backend.set_state(A, "lab", state)
    with pytest.raises(TpuvmError, match=said):
        fake.acquire()
    assert fake.backend.calls == [] and fake.clock.elapsed == pytest.approx(waited, abs=15)


def test_adoption_keeps_what_is_there(fake):
    theirs = {"ssh-keys": "eve:ssh-ed25519 EEEE eve", "startup-script": "true"}
    fake.existing(owner=None, labels={"team": "lm"}, tags=["web"], metadata=theirs)
    group, changes = fake.acquire()
    assert changes == ["adopt lab", "tag lab", "add your SSH key to lab"] and group.owner == "ada"
    assert (group.first.labels["team"], group.first.tags[0]) == ("lm", "web")
    assert group.first.metadata == {**theirs, "ssh-keys": f"{theirs['ssh-keys']}\nada:ssh-ed25519 AAAA"}


def test_a_change_that_something_keeps_undoing_is_given_up(fake):
    fake.existing()
    fake.backend.intercept = lambda name, action: None
    with pytest.raises(TpuvmError, match="cannot tag lab: the change does not last"):
        fake.acquire()


def test_a_slice_that_another_up_made_first_in_the_same_zone_is_used(fake):
    def race(name, create):
        del fake.backend.intercept
        fake.existing()
        create()

    fake.backend.intercept = race
    group, changes = fake.acquire()
    assert group.ready and CREATE not in changes and fake.leftovers() == [(A, "lab")]


def test_a_preempted_request_is_deleted_before_another_is_made(fake):
    fake.acquire(queued=True, spot=True)
    fake.backend.preempt(A, "lab")
    group, _ = fake.acquire(queued=True, spot=True)
    assert group.ready and [call for call, _, _ in fake.backend.calls] == ["create", "delete", "create"]


@pytest.mark.parametrize(("theirs_is_older", "winner"), [(True, B), (False, A)])
def test_of_two_ups_that_both_create_the_later_one_yields(fake, theirs_is_older, winner):
    def race(name, create):
        del fake.backend.intercept
        steps = [lambda: fake.existing(zone=B), create]
        for step in steps if theirs_is_older else reversed(steps):
            step()
            fake.clock.sleep(1)

    fake.backend.intercept = race
    assert fake.acquire()[0].zone == winner
    assert fake.backend.zones_of("delete") == ([A] if theirs_is_older else [])


@pytest.mark.parametrize(
    "settings", [{"type": "v6e-8", "zones": [C]}, {"type": "v6e-8", "spot": True, "zones": [C, A]}, {"spot": True}]
)
def test_nothing_outside_the_grant_is_created(fake, settings):
    allow = [{"zone": C, "type": "v6e", "tier": "spot"}]
    with pytest.raises(BadInput, match="is outside `allow`"):
        fake.acquire(allow=allow, **settings)
    assert fake.backend.calls == []
    assert fake.acquire(allow=allow, type="v6e-8", spot=True, zones=[])[0].zone == C
