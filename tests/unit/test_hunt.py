import pytest

from provision.cloud.failures import CloudError, Kind, from_operation, from_reply
from provision.events import Events
from provision.slices.zones import ZoneSearch

TIERS = "as preemptible (false) and reserved (false)"


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (from_operation(8, 'There is no more capacity in the zone "z"', "p"), Kind.STOCKOUT),
        (from_operation(8, "Insufficient reserved capacity. [EID: 0x1]", "p"), Kind.RESERVATION),
        (from_operation(13, "an internal error has occurred", "p"), Kind.INTERNAL),
        (from_reply(429, "Quota limit 'X' has been exceeded. Limit: 0 in region r.", "", "p"), Kind.QUOTA),
        (from_reply(429, "Quota limit 'Maximum number of CreateNode requests per minute'", "", "p"), Kind.RATE_LIMIT),
        (from_reply(403, "Denied.", "LOCATION_POLICY_VIOLATED", "p"), Kind.CLOSED_ZONE),
        (from_reply(403, "Permission 'tpu.nodes.list' denied on x", "", "p"), Kind.FORBIDDEN),
        (from_reply(409, "unable to queue the operation", "", "p"), Kind.BUSY),
        (from_reply(409, "anything else", "", "p"), Kind.EXISTS),
        (from_reply(400, f"Accelerator type v2-512 {TIERS} is not available in zone z", "", "p"), Kind.NO_TYPE),
        (from_reply(400, 'Queueing is not supported for accelerator type "v5litepod-8"', "", "p"), Kind.NO_QUEUE),
        (from_reply(503, "later", "", "p"), Kind.UNCERTAIN),
    ],
)
def test_failures_are_told_apart(error, kind):
    assert error.kind is kind


def hunt_through(kinds, seconds, **options):
    naps, rests, tried = [], [], []
    hunt = ZoneSearch(
        list(kinds), seconds, Events(), clock=lambda: sum(rests) + sum(naps), sleep=naps.append, **options
    )
    while zone := hunt.next_zone():
        rests += [sum(naps)] if naps else []
        naps.clear()
        tried.append(zone)
        hunt.failed(zone, CloudError(kinds[zone], ""))
    return tried, rests


def test_six_hours_of_hunting_back_off_and_end():
    tried, rests = hunt_through({"a": Kind.QUOTA, "b": Kind.STOCKOUT}, 6 * 3600)
    assert tried.count("a") == 1 and 150 < tried.count("b") < 250
    assert rests[0] < 3 < 90 < max(rests) < 150 and sum(rests) == pytest.approx(6 * 3600)


def test_a_limit_by_the_minute_is_outlasted_without_a_wait():
    assert sum(hunt_through({"a": Kind.RATE_LIMIT}, 0)[1]) > 60


def test_a_failure_that_no_zone_can_fix_ends_the_hunt():
    with pytest.raises(CloudError):
        hunt_through({"a": Kind.API_DISABLED, "b": Kind.STOCKOUT}, 0)


@pytest.mark.parametrize("kind", [Kind.REFUSED, Kind.FORBIDDEN, Kind.NO_QUEUE, Kind.NO_TYPE])
def test_a_refusal_ends_only_its_own_zone(kind):
    tried, _ = hunt_through({"a": kind, "b": Kind.STOCKOUT}, 60)
    assert tried[:3] == ["a", "b", "b"] and tried.count("a") == 1


def test_a_small_reservation_is_a_stockout_unless_one_was_asked_for():
    assert len(hunt_through({"a": Kind.RESERVATION}, 60)[0]) > 2
    assert hunt_through({"a": Kind.RESERVATION}, 60, reserved=True)[0] == ["a"]
