"""What is particular to the TPU API's back end: how it reads that API's refusals and states."""

import pytest

from provision.catalog.accelerators import all_types
from provision.cloud.client import Cloud
from provision.cloud.config import CloudConfig
from provision.cloud.failures import CloudError, Kind
from provision.cloud.group import groups_in
from provision.cloud.model import TPU_API, Order
from provision.cloud.states import EndReason, State
from tests.support.lab import PROJECT, ZONE

pytestmark = pytest.mark.xdist_group("tpu-api")

ORDER = Order("lab", ZONE, all_types()["v3-8"], "tpu-ubuntu2204-base", "default")


@pytest.fixture
def backend(shared_lab):
    backend = Cloud(PROJECT, CloudConfig(shared_lab.cloud.settings(), local=True)).backends[TPU_API]
    yield backend
    shared_lab.conditions(zones={}, quota={})
    for group in groups_in(backend.inventory()):
        backend.delete(group)


@pytest.mark.parametrize(
    ("conditions", "kind"),
    [
        ({"zones": {ZONE: "internal"}}, Kind.INTERNAL),
        ({"zones": {ZONE: "preempting"}}, Kind.PREEMPTED),
        ({"zones": {ZONE: "no-type"}}, Kind.NO_TYPE),
        ({"zones": {ZONE: "no-tier"}}, Kind.NO_TIER),
        ({"zones": {ZONE: "rate-limit"}}, Kind.RATE_LIMIT),
        ({"quota": {ZONE: 0}}, Kind.QUOTA),
    ],
)
def test_each_refusal_of_a_create_has_its_kind(shared_lab, backend, conditions, kind):
    shared_lab.conditions(**conditions)
    with pytest.raises(CloudError) as caught:
        backend.create(ORDER)
    assert caught.value.kind is kind


def test_a_nodes_state_is_shown_in_googles_word_unless_it_is_newer_than_the_library(shared_lab, backend):
    backend.create(ORDER)
    for word, shown, state, end_reason in (
        ("TERMINATED", "TERMINATED", State.ENDED, EndReason.FAILED),
        ("UNKNOWN", "UNKNOWN", State.ENDED, EndReason.FAILED),
        ("REPAIRING", "REPAIRING", State.REPAIRING, None),
        ("DELETING", "DELETING", State.DELETING, EndReason.BY_USER),
        ("HIDDEN", "HIDDEN", State.HIDDEN, None),
        ("A_STATE_FROM_THE_FUTURE", "UNRECOGNISED", State.UNKNOWN, None),
        ("READY", "READY", State.READY, None),
    ):
        shared_lab.cloud.steer("fields", name="lab", fields={"state": word, "newField": {"a": 1}})
        (found,) = backend.inventory().slices
        assert (found.shown_state, found.state, found.end_reason) == (shown, state, end_reason)
