"""Kill `up` and `down` at every call that changes the cloud, or lose that call's reply. Nothing may leak."""

import contextlib
import math
import shutil

import pytest

from provision.cloud.failures import CloudError, Kind
from provision.cloud.states import State
from provision.state import home
from tests.support.fake_lab import A, B


class Killed(BaseException):
    """No code under test catches this."""


def nothing(fake, settings):
    pass


def running(fake, settings):
    fake.up(**settings)


def first_zone_is_full(fake, settings):
    fake.backend.stocked_from[A] = math.inf


def preempted(fake, settings):
    fake.up(**settings)
    fake.backend.preempt(A, "lab")


def stopped_and_foreign(fake, settings):
    fake.existing(owner=None)
    fake.backend.set_state(A, "lab", State.STOPPED)


# The verb, its settings, how things stand before it, and each change that it then makes.
STORIES = {
    "up-pod": ("up", {"type": "v4-16"}, nothing, ["create", "put_rule", "put_rule"]),
    "up-second-zone": ("up", {"zones": [A, B]}, first_zone_is_full, ["create", "create", "put_rule"]),
    "up-queued": ("up", {"queued": True}, nothing, ["create", "put_rule"]),
    "up-preempted": ("up", {"spot": True}, preempted, ["delete", "create"]),
    "up-adopt": ("up", {}, stopped_and_foreign, ["start", "update", "update", "update", "put_rule"]),
    "down-pod": ("down", {"type": "v4-16"}, running, ["delete_rule", "delete_rule", "delete"]),
    "down-queued": ("down", {"queued": True}, running, ["delete_rule", "delete"]),
}
POINTS = [(story, point) for story, (*_, calls) in STORIES.items() for point in range(len(calls))]
# The real Compute Engine client retries a lost reply by itself, which tests/commands/test_interruptions.py covers.
BACKEND_POINTS = [(story, point) for story, point in POINTS if not STORIES[story][3][point].endswith("_rule")]


def run(fake, story, error=None, *, point=None, after=False):
    """Raise `error` at the change with that index. Returns the changes that were asked for."""
    verb, settings, prepare, _ = STORIES[story]
    prepare(fake, settings)
    made = []

    def intercept(name, action):
        made.append(name)
        if len(made) - 1 != point:
            return action()
        if after:
            with contextlib.suppress(CloudError):
                action()
        raise error

    fake.backend.intercept = fake.compute.intercept = intercept
    getattr(fake, verb)(**settings)
    return made


def finish(fake, story):
    """With our local state gone, as on another machine."""
    verb, settings, _, _ = STORIES[story]
    if verb == "up":
        shutil.rmtree(home.path("slices"))
        assert fake.up(**settings).ready
        assert len(fake.backend.slices) == 1 and len(fake.backend.requests) <= 1
    shutil.rmtree(home.path("slices"))
    fake.down(**settings)
    assert fake.leftovers() == []


@pytest.mark.parametrize("story", STORIES)
def test_the_stories_list_every_change(fake, story):
    assert run(fake, story) == STORIES[story][3]


@pytest.mark.parametrize("after", [False, True], ids=["before", "after"])
@pytest.mark.parametrize(("story", "point"), POINTS)
def test_killed(fake, story, point, after):
    with pytest.raises(Killed):
        run(fake, story, Killed(), point=point, after=after)
    finish(fake, story)


@pytest.mark.parametrize(("story", "point"), BACKEND_POINTS)
def test_reply_lost(fake, story, point):
    run(fake, story, CloudError(Kind.UNCERTAIN, "the reply was lost"), point=point, after=True)
    assert len(fake.backend.slices) == (STORIES[story][0] == "up")
    finish(fake, story)
