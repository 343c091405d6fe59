"""Kill `up` and `down` at every call that changes the cloud, or lose that call's reply. Nothing may leak."""

import shutil

import pytest

from tests.support.lab import ZONE, wait_until

A = "us-central1-a"


def new_pod(lab):
    lab.configure(type="v4-16", network="closed", zone=ZONE)


def second_zone(lab):
    lab.conditions(zones={A: "none"})
    lab.configure(zones=[A, ZONE])


def queued(lab):
    lab.configure(queued=True, zone=ZONE)


def preempted(lab):
    lab.configure(spot=True, zone=ZONE)
    lab.up()
    lab.cloud.steer("preempt", name="lab")


def stopped_and_foreign(lab):
    lab.foreign_node("lab")
    lab.cloud.call("POST", f"/v2/{lab.nodes()[0]['name']}:stop")
    wait_until(lambda: lab.nodes()[0]["state"] == "STOPPED")
    lab.configure(zone=ZONE)


def running(prepare):
    def prepare_and_up(lab):
        prepare(lab)
        lab.up()

    return prepare_and_up


# The verb, how things stand before it, and each change that it then makes.
STORIES = {
    "up-pod": ("up", new_pod, ["POST nodes", "POST firewalls", "POST firewalls"]),
    "up-second-zone": ("up", second_zone, ["POST nodes", "POST nodes"]),
    "up-queued": ("up", queued, ["POST queuedResources"]),
    "up-preempted": ("up", preempted, ["DELETE nodes", "POST nodes"]),
    "up-adopt": ("up", stopped_and_foreign, ["POST :start", "PATCH nodes", "PATCH nodes", "PATCH nodes"]),
    "down-pod": ("down", running(new_pod), ["DELETE firewalls", "DELETE firewalls", "DELETE nodes"]),
    "down-queued": ("down", running(queued), ["DELETE queuedResources"]),
}
POINTS = [(story, point) for story, (_, _, calls) in STORIES.items() for point in range(len(calls))]
COMMANDS = {"up": ["up", "--local", "--adopt"], "down": ["down", "--local", "--yes"]}


def stage(lab, story):
    verb, prepare, _ = STORIES[story]
    lab.network()
    prepare(lab)
    return verb, len(lab.mutations())


def finish(lab, verb):
    """With our local state gone, as on another machine. Its SSH connections are closed by the cloud's end."""

    def forget():
        for folder in ("slices", "key"):
            shutil.rmtree(lab.home / folder, ignore_errors=True)

    if verb == "up":
        forget()
        lab(*COMMANDS["up"])
        assert [node["state"] for node in lab.nodes()] == ["READY"] and len(lab.inspect()["requests"]) <= 1
    forget()
    lab(*COMMANDS["down"])
    assert lab.leftovers() == []


@pytest.mark.parametrize("story", STORIES)
def test_the_stories_list_every_change(bare, story):
    verb, earlier = stage(bare, story)
    bare(*COMMANDS[verb])
    made, expected = bare.mutations()[earlier:], STORIES[story][2]
    assert [call["method"] for call in made] == [line.split()[0] for line in expected]
    assert all(line.split()[1] in call["path"] for line, call in zip(expected, made, strict=True))


@pytest.mark.parametrize("after", [False, True], ids=["before", "after"])
@pytest.mark.parametrize(("story", "point"), POINTS)
def test_killed(bare, story, point, after):
    verb, _ = stage(bare, story)
    bare.cloud.steer("fault", mutating=True, skip=point, action="stall", after=after)
    process = bare.start(*COMMANDS[verb])
    wait_until(lambda: any(call.get("fault") for call in bare.mutations()))
    process.kill()
    process.communicate()
    finish(bare, verb)


@pytest.mark.parametrize(("story", "point"), POINTS)
def test_reply_lost(bare, story, point):
    verb, _ = stage(bare, story)
    bare.cloud.steer("fault", mutating=True, skip=point, action="hang-up", after=True)
    bare(*COMMANDS[verb])
    assert any(call.get("fault") for call in bare.mutations())
    assert len(bare.nodes()) == (verb == "up")
    finish(bare, verb)
