"""The lifetime that Google enforces: when it is asked for, and what may change afterwards."""

import dataclasses
import json
from datetime import UTC, datetime, timedelta

import pytest
from googleapiclient import discovery_cache

from provision.catalog.accelerators import find_type
from provision.cloud.group import Group
from provision.cloud.model import Attachment, Order, Slice
from provision.cloud.states import State
from provision.cloud.tpu_api import flex_start, messages
from provision.slices import lifetime
from provision.slices.deadlines import Deadlines
from tests.support.fake_lab import make_spec

HOUR = 3600
START = datetime(2026, 12, 1, tzinfo=UTC)
PARENT = "projects/p/locations/us-east5-a"


@pytest.mark.parametrize(
    ("settings", "seconds", "asked"),
    [
        ({"type": "v6e-8"}, HOUR, None),
        ({"type": "v6e-8", "flex_start": True}, HOUR, HOUR),
        ({"type": "v6e-8", "backend": "compute-engine"}, HOUR, HOUR),
        ({"type": "tpu7x-16"}, HOUR, HOUR),
        ({"type": "tpu7x-16"}, 0, None),
        ({"type": "tpu7x-16"}, 29, None),
        ({"type": "tpu7x-16"}, 121 * 24 * HOUR, None),
        ({"type": "tpu7x-8", "spot": True}, HOUR, HOUR),
        ({"type": "tpu7x-16", "spot": True}, HOUR, None),
        ({"type": "tpu7x-16", "reservation": "r"}, HOUR, None),
    ],
)
def test_google_is_asked_wherever_it_can(settings, seconds, asked):
    assert lifetime.for_order(make_spec(**settings), Deadlines(max_lifetime=seconds), START) == asked


@pytest.mark.parametrize(("used", "asked"), [(1000, 2600), (3500, 600)])
def test_a_replacement_gets_what_is_left_or_googles_minimum(used, asked):
    spec, deadlines = make_spec(type="tpu7x-8", flex_start=True), Deadlines(max_lifetime=HOUR, since=START.timestamp())
    assert lifetime.for_order(spec, deadlines, START + timedelta(seconds=used)) == asked


def slice_of_12_hours(kind):
    ours = Deadlines(max_lifetime=12 * HOUR)
    metadata = {} if kind == "adopted" else (ours if kind == "watchdog only" else ours.ahead_of_google()).within({})
    ends_at = START + timedelta(hours=12) if kind in ("running", "adopted") else None
    one = Slice("lab", "z", "tpu7x-8", State.READY, metadata=metadata, created=START, ends_at=ends_at)
    return Group("lab", "z", [one])


@pytest.mark.parametrize("kind", ["running", "adopted", "waiting", "watchdog only"])
@pytest.mark.parametrize(("hours", "is_longer"), [(None, False), (12, False), (11, False), (13, True), (0, True)])
def test_it_can_be_kept_or_shortened_and_no_more(kind, hours, is_longer):
    why = lifetime.why_cannot_change(slice_of_12_hours(kind), hours and hours * HOUR, START + timedelta(hours=5))
    assert bool(why) is (is_longer and kind != "watchdog only")


@pytest.mark.parametrize(("hours", "end"), [(12, 12 * HOUR - 60), (11, 12 * HOUR - 60), (1, 6 * HOUR)])
def test_the_watchdog_stays_ahead_of_google(hours, end):
    found = slice_of_12_hours("running").first
    new = Deadlines(max_lifetime=hours * HOUR).replacing(Deadlines.of(found), START + timedelta(hours=5), found.ends_at)
    assert Deadlines.anchored(dataclasses.replace(found, metadata=new.within({}))).end == START.timestamp() + end


def unknown_fields(value, schema, schemas):
    schema = schemas.get(schema.get("$ref"), schema)
    if isinstance(value, list):
        return [name for item in value for name in unknown_fields(item, schema["items"], schemas)]
    if "properties" not in schema:
        return [] if value in schema.get("enum", [value]) else [value]
    known = schema["properties"]
    return [n for key in value for n in (unknown_fields(value[key], known[key], schemas) if key in known else [key])]


@pytest.mark.parametrize("count", [1, 2])
def test_a_flex_start_request_has_only_fields_of_the_discovery_document(count):
    given = {"count": count, "disks": [Attachment("d", True)], "scopes": ["s"], "queue_seconds": 60, "topology": "2x4"}
    order = Order("lab", "z", find_type("v6e-8"), "v", "default", tier="flex-start", lifetime_seconds=HOUR, **given)
    body = flex_start.request_body(order, PARENT)
    schemas = json.loads(discovery_cache.get_static_doc("tpu", "v2alpha1"))["schemas"]
    assert unknown_fields(body, schemas["QueuedResource"], schemas) == []
    assert (body["provisioningModel"], body["runDuration"]) == ("FLEX_START", {"maxRunDuration": "3600s"})


@pytest.mark.parametrize(
    ("reservation", "sent"),
    [
        (None, f"{PARENT}/reservations/-"),
        ("r", f"{PARENT}/reservations/r"),
        ("projects/other/reservations/r", "projects/other/locations/us-east5-a/reservations/r"),
    ],
)
def test_a_reservation_is_sent_and_read_back(reservation, sent):
    order = Order("lab", "us-east5-a", find_type("v6e-8"), "v", "default", tier="reserved", reservation=reservation)
    request = messages.request_for(order, PARENT)
    request.name = f"{PARENT}/queuedResources/lab"
    assert request.reservation_name == sent
    assert messages.request_from(request, "p").slices[0].reservation == reservation
