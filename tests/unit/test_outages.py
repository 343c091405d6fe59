"""Long waits against a cloud that fails for a while, on a clock that only sleeping moves."""

import math
from unittest import mock

import pytest

from provision.cloud.failures import OUTAGES, CloudError, Kind
from provision.cloud.states import State
from provision.slices import delete, outages, preemption
from provision.ssh.failures import Unreachable
from tests.support.fake_lab import A


@pytest.mark.parametrize("kind", OUTAGES)
def test_a_deletion_outlasts_an_hour_of_failures(fake, kind):
    group = fake.existing()
    fake.backend.fail("inventory", kind, until=1800)
    fake.backend.fail("delete", kind, until=3600)
    delete.remove(fake.cloud, group, fake.events, fake.clock)
    assert fake.leftovers() == [] and fake.clock.elapsed == pytest.approx(3600, abs=31)


def test_a_zone_that_is_left_out_of_a_list_is_not_taken_for_empty(fake):
    group = fake.existing()
    fake.backend.unreachable = [A]
    fake.backend.later(100, fake.backend.unreachable.clear)
    delete.remove(fake.cloud, group, fake.events, fake.clock)
    assert fake.leftovers() == [] and fake.backend.zones_of("delete") == [A]


def test_a_refusal_is_not_waited_out(fake):
    fake.backend.fail("inventory", Kind.FORBIDDEN, until=10)
    with pytest.raises(CloudError):
        outages.retry(fake.cloud.inventory, fake.events, fake.clock, seconds=100)
    assert fake.clock.elapsed == 0


def test_rules_wait_for_compute_engine_but_the_slice_does_not(fake):
    fake.up()
    started = fake.clock.elapsed
    fake.compute.fail("delete_rule", Kind.UNCERTAIN, until=300)
    fake.down()
    assert fake.backend.calls[-1] == ("delete", A, started)
    assert fake.leftovers() == [] and fake.clock.elapsed >= 300


@pytest.mark.parametrize("kind", OUTAGES)
@pytest.mark.parametrize("outage", [3000, math.inf])
def test_a_queue_wait_outlasts_an_outage_until_its_own_deadline(fake, kind, outage):
    fake.existing(queued=True)
    fake.backend.fail("inventory", kind, skip=1, until=outage)
    if outage < 7200:
        assert fake.acquire(queued=True, wait="2h")[0].ready
    else:
        with pytest.raises(CloudError) as caught:
            fake.acquire(queued=True, wait="2h")
        assert caught.value.kind is kind
    assert fake.clock.elapsed == pytest.approx(min(outage, 7200), abs=40)


@pytest.mark.parametrize(
    ("tier", "answers", "shown_at", "state", "waited"),
    [
        ("spot", False, 120, State.ENDED, 120),
        ("spot", False, 9999, State.READY, 180),
        ("spot", True, 120, State.READY, 0),
        ("on-demand", False, 120, State.READY, 0),
    ],
)
def test_only_a_silent_spot_slice_is_watched_for_a_late_preemption(fake, tier, answers, shown_at, state, waited):
    group = fake.existing(tier=tier)
    fake.backend.later(shown_at, lambda: fake.backend.preempt(A, "lab"))
    fleet = mock.Mock()
    fleet.ask.side_effect = None if answers else Unreachable({0: "Connection refused"})
    assert preemption.look_after_failure(fake.cloud, group, fleet, fake.events, fake.clock).state is state
    assert fake.clock.elapsed == pytest.approx(waited, abs=5)
