"""`stop` and `start`."""

import pytest

from provision.cloud.client import Cloud
from provision.cloud.config import CloudConfig
from provision.cloud.failures import OUTAGES, CloudError, Kind
from provision.cloud.model import TPU_API
from provision.cloud.states import State
from provision.errors import BadInput, NoCapacity, TpuvmError
from provision.operations import power
from provision.slices.deadlines import Deadlines
from tests.support.fake_lab import A

HOUR = 3600


def stop(fake, **settings):
    return power.stop(fake.context(**settings), shared=False)


def start(fake, **settings):
    return power.start(fake.context(**settings), shared=False)


def calls(fake):
    return [call for call, _, _ in fake.backend.calls]


@pytest.mark.parametrize(
    ("command", "before", "then", "sent", "after"),
    [
        (stop, State.READY, None, ["stop"], State.STOPPED),
        (stop, State.STOPPED, None, [], State.STOPPED),
        (stop, State.STOPPING, State.STOPPED, [], State.STOPPED),
        (stop, State.STARTING, State.READY, ["stop"], State.STOPPED),
        (start, State.STOPPED, None, ["start"], State.READY),
        (start, State.READY, None, [], State.READY),
        (start, State.STOPPING, State.STOPPED, ["start"], State.READY),
    ],
)
def test_a_call_is_sent_only_from_the_state_that_takes_it(fake, command, before, then, sent, after):
    fake.existing()
    fake.backend.set_state(A, "lab", before)
    if then:
        fake.backend.later(100, lambda: fake.backend.set_state(A, "lab", then))
    assert command(fake).state is after and calls(fake) == sent


def test_stop_names_the_work_that_it_ends(fake, monkeypatch):
    fake.existing()
    monkeypatch.setattr(power.occupancy, "running_work", lambda access: ["the job 1-aaaa of bo ('train')"])
    stop(fake)
    assert ["the job 1-aaaa of bo" in text for text in fake.events.warnings] == [True]


@pytest.mark.parametrize(("state", "said"), [(State.ENDED, "is fake-ended"), (State.REPAIRING, "not STOPPED after 30")])
def test_a_slice_that_never_stops_is_reported(fake, state, said):
    fake.existing()
    fake.backend.set_state(A, "lab", state)
    with pytest.raises(TpuvmError, match=said):
        stop(fake)


@pytest.mark.parametrize(
    ("order", "said"),
    [({"type": "v4-16"}, "the fake stops only"), ({"owner": "bo"}, "belongs to bo"), ({"owner": None}, "not made by")],
)
def test_stop_refuses_before_it_changes_anything(fake, order, said):
    fake.existing(**order)
    with pytest.raises(BadInput, match=said):
        stop(fake)
    assert calls(fake) == []


@pytest.mark.parametrize(
    ("order", "why"),
    [({"type": "v4-16"}, "a pod"), ({"tier": "spot"}, "spot slice again"), ({"queued": True}, "queued resource")],
)
def test_the_tpu_api_explains_what_it_cannot_stop(fake, order, why):
    assert why in Cloud("p", CloudConfig({})).backends[TPU_API].why_cannot_stop(fake.existing(**order))


@pytest.mark.parametrize("kind", OUTAGES)
@pytest.mark.parametrize("after", [False, True])
def test_stop_outlasts_an_outage_and_a_lost_reply(fake, kind, after):
    fake.existing()
    fake.backend.fail("stop", kind, until=600, after=after)
    assert stop(fake).state is State.STOPPED and (len(calls(fake)) == 1) is after


@pytest.mark.parametrize(
    ("kind", "error_type"), [(Kind.STOCKOUT, NoCapacity), (Kind.QUOTA, NoCapacity), (Kind.FORBIDDEN, CloudError)]
)
def test_a_refused_start_is_not_repeated(fake, kind, error_type):
    fake.existing()
    stop(fake)
    fake.backend.fail("start", kind)
    with pytest.raises(error_type):
        start(fake)
    assert calls(fake) == ["stop", "start"]


@pytest.mark.parametrize(
    ("command", "updates_when_stopped", "sent"),
    [
        (start, True, ["update", "start"]),
        (lambda fake: fake.acquire(max_lifetime="1h"), True, ["update", "start"]),
        (lambda fake: fake.acquire(max_lifetime="1h"), False, ["update", "start", "update"]),
    ],
)
def test_starting_renews_the_lifetime_as_soon_as_google_lets_it(fake, command, updates_when_stopped, sent):
    fake.backend.updates_when_stopped = updates_when_stopped
    fake.acquire(max_lifetime="1h")
    stop(fake)
    fake.clock.sleep(5 * HOUR)
    fake.backend.calls.clear()
    command(fake)
    left = Deadlines.anchored(fake.group().first).end - fake.clock.now().timestamp()
    assert left == pytest.approx(HOUR, abs=5) and calls(fake) == sent


def test_start_holds_the_slices_own_tier_to_the_grant(fake):
    fake.existing()
    stop(fake)
    with pytest.raises(BadInput, match="on-demand v3-8"):
        start(fake, spot=True, allow=[{"tier": "spot"}])
    assert fake.group().state is State.STOPPED
