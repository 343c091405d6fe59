"""What `up` decides from one look at a slice."""

import dataclasses

import pytest

from provision.cloud.group import Group
from provision.cloud.model import Attachment, QueuedRequest, SelfDeletePlan, Slice, Worker
from provision.cloud.states import State
from provision.context.ref import SliceRef
from provision.slices import cost, plan
from provision.slices.changes import ChangeKind
from provision.slices.labels import Identity
from provision.slices.orders import with_key
from provision.slices.plan import Step
from tests.support.clock import FakeClock
from tests.support.fake_cloud import in_state
from tests.support.fake_lab import RUNTIME, A, make_spec, make_wanted

IDENTITY = Identity("p", A, "lab", "ada")
SLICE = Slice("lab", A, "v3-8", State.READY, runtime_version=RUNTIME, workers=[Worker("10.0.0.2", None)])


def alone(state=State.READY, **fields):
    return Group("lab", A, [in_state(dataclasses.replace(SLICE, **fields), state)])


def requested(state, *slice_states, count=1):
    request = in_state(QueuedRequest("lab", A, state, [SLICE] * count), state)
    return Group("lab", A, [in_state(SLICE, one) for one in slice_states], request)


@pytest.mark.parametrize(
    ("group", "step", "lasts"),
    [
        (None, Step.CREATE, False),
        (alone(), Step.USE, True),
        (alone(workers=[]), Step.WAIT, True),
        (alone(State.CREATING), Step.WAIT, True),
        (alone(State.REPAIRING), Step.WAIT, True),
        (alone(State.UNKNOWN), Step.WAIT, True),
        (alone(State.STOPPING), Step.WAIT, True),
        (alone(State.STOPPED), Step.START, True),
        (alone(State.STOPPED, tier="spot"), Step.DISCARD, False),
        (alone(State.DELETING), Step.WAIT, False),
        (alone(State.ENDED), Step.DISCARD, False),
        (requested(State.QUEUED), Step.WAIT, True),
        (requested(State.CREATING, State.READY), Step.WAIT, True),
        (requested(State.DELETING, State.READY), Step.WAIT, False),
        (requested(State.ENDED), Step.DISCARD, False),
        (requested(State.READY, State.READY, State.READY, count=2), Step.USE, True),
        (requested(State.READY, State.READY, count=2), Step.WAIT, True),
        (requested(State.READY, State.REPAIRING, State.ENDED, count=2), Step.DISCARD, False),
    ],
)
def test_the_next_step(group, step, lasts):
    assert (plan.next_step(group), plan.will_last(group)) == (step, lasts)


@pytest.mark.parametrize(
    ("group", "said"),
    [
        (alone(), "is READY and billed, about $"),
        (alone(State.REPAIRING), "and billed, about $"),
        (alone(State.STOPPED), "is STOPPED and not billed"),
        (alone(State.ENDED), "and not billed"),
        (alone(State.CREATING), "it is billed from when it is ready"),
        (requested(State.QUEUED), "it is billed from when it is ready"),
        (requested(State.ENDED, State.READY, count=2), "and billed, about $"),
    ],
)
def test_what_is_billed(group, said):
    assert said in cost.describe_billing(SliceRef("lab"), group)


@pytest.mark.parametrize(
    ("settings", "reasons"),
    [
        ({}, []),
        ({"type": "v4-8"}, ["its type is v3-8, not v4-8"]),
        ({"runtime_version": "tpu-vm-base"}, [f"its runtime version is {RUNTIME}, not tpu-vm-base"]),
        ({"slices": 2}, ["its number of slices is 1, not 2"]),
    ],
)
def test_what_only_a_new_slice_could_change(settings, reasons):
    assert plan.differences(make_wanted(make_spec(**settings)), None, alone(), force=True) == reasons


@pytest.mark.usefixtures("fake")
@pytest.mark.parametrize(
    ("has", "settings", "hidden", "kinds"),
    [
        ({}, {}, False, []),
        ({"labels": {}, "tags": [], "metadata": {}}, {}, False, [ChangeKind.ADOPT, ChangeKind.TAG, ChangeKind.SSH_KEY]),
        ({}, {"idle_timeout": "1h"}, False, [ChangeKind.DEADLINES]),
        ({"metadata": {}}, {"idle_timeout": "1h"}, True, []),
        ({}, {"disks": [{"name": "data", "mount": "/data"}]}, False, [ChangeKind.DISKS]),
        (
            {"disks": [Attachment("zones/z/disks/data", False)]},
            {"disks": [{"name": "data", "mount": "/data"}]},
            False,
            [],
        ),
    ],
)
def test_only_what_is_missing_is_updated(has, settings, hidden, kinds):
    complete = {"labels": IDENTITY.labels, "tags": [IDENTITY.tag], "metadata": with_key({}, "ada")}
    group = dataclasses.replace(alone(**{**complete, **has}), metadata_hidden=hidden)
    needed = plan.updates(
        make_wanted(make_spec(**settings)),
        IDENTITY,
        group,
        group.first,
        self_delete=SelfDeletePlan("fake", ["projects/p/lab"]),
        now=FakeClock().now(),
        add_key=True,
    )
    assert [update.change.kind for update in needed] == kinds
