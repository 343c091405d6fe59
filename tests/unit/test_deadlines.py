"""How deadlines are stored on a slice, and when a lifetime begins."""

import json

import pytest

from provision.cloud.model import TPU_API, SelfDeletePlan, Slice
from provision.cloud.states import State
from provision.slices.deadlines import Deadlines
from tests.support.clock import FakeClock
from tests.support.fake_lab import A

HOUR = 3600
NODE = "projects/p/locations/z/nodes/lab"
FIRST_RELEASE = f'{{"idle_timeout": 60, "max_lifetime": 600, "since": null, "nodes": ["{NODE}"], "roots_count": true}}'


def with_script(script):
    return Slice("lab", "z", "v3-8", State.READY, metadata={"startup-script": script})


def hours_left(fake, group):
    end = Deadlines.anchored(group.first).end
    return end and round((end - fake.clock.now().timestamp()) / HOUR, 1)


def test_the_first_releases_deadlines_are_read_and_written_unchanged():
    """Its watchdogs compare their settings whole, so any difference would have them replaced or reported."""
    found = Deadlines.of(with_script(f"#!/bin/bash\n# tpuvm-deadlines {FIRST_RELEASE}\n"))
    assert found == Deadlines(60, 600).with_plan(SelfDeletePlan(TPU_API, [NODE]))
    assert json.dumps(found.to_stored()) == FIRST_RELEASE


def test_another_back_ends_plan_is_stored_with_its_name():
    deadlines = Deadlines(60).with_plan(SelfDeletePlan("other", ["projects/p/things/lab"]))
    assert Deadlines.of(with_script(deadlines.script())) == deadlines


@pytest.mark.parametrize("script", ["", "echo theirs", "# tpuvm-deadlines {damaged", "# tpuvm-deadlines [1]"])
def test_any_other_script_means_no_deadlines(script):
    assert Deadlines.of(with_script(script)) == Deadlines()


@pytest.mark.parametrize("theirs", [{}, {"startup-script": "#!/bin/sh\necho 'theirs'\n", "other": "kept"}])
def test_the_users_metadata_outlives_our_deadlines(theirs):
    changed = Deadlines(max_lifetime=5).within(Deadlines(60).within(theirs))
    assert Deadlines.of(with_script(changed["startup-script"])) == Deadlines(max_lifetime=5)
    assert Deadlines().within(changed) == theirs


@pytest.mark.parametrize(
    ("before", "after", "changes", "left"),
    [
        ({"max_lifetime": "5h"}, {"max_lifetime": "5h"}, [], 3),
        ({}, {"max_lifetime": "1h"}, ["have lab delete itself in 60 min"], 1),
        ({"max_lifetime": "5h"}, {"max_lifetime": "1h"}, ["have lab delete itself in 60 min"], 1),
        ({}, {"idle_timeout": "30m"}, ["have lab delete itself after 30 min idle"], None),
        ({"max_lifetime": "5h"}, {}, ["lift the deadlines of lab"], None),
    ],
)
def test_only_a_changed_lifetime_counts_from_now(fake, before, after, changes, left):
    fake.acquire(**before)
    fake.clock.sleep(2 * HOUR)
    group, made = fake.acquire(**after)
    assert (made, hours_left(fake, group)) == (changes, left)


def test_an_idle_timeout_does_not_renew_the_lifetime(fake):
    fake.acquire(max_lifetime="5h")
    fake.clock.sleep(2 * HOUR)
    assert hours_left(fake, fake.acquire(max_lifetime="5h", idle_timeout="1h")[0]) == 3


def test_a_queued_slice_has_its_plan_from_the_start_and_its_lifetime_from_when_it_comes(fake):
    fake.backend.stocked_from[A] = HOUR / 5
    group, _ = fake.acquire(type="v4-8", slices=2, wait="24h", max_lifetime="5h")
    assert fake.backend.zones_of("update") == [] and hours_left(fake, group) == 5
    assert {Deadlines.of(one).plan == fake.backend.self_delete_plan(group) for one in group.slices} == {True}


@pytest.mark.parametrize(
    ("deadlines", "text"),
    [
        (Deadlines(idle_timeout=600), "after 10 min idle"),
        (Deadlines(600, 1200), "after 10 min idle or in 20 min"),
        (Deadlines(max_lifetime=1200, since=FakeClock().now().timestamp() - 600), "in 10 min"),
        (Deadlines(max_lifetime=60, since=1), "in 0 s"),
    ],
)
def test_how_deadlines_are_described(deadlines, text):
    assert deadlines.describe(FakeClock().now()) == text
