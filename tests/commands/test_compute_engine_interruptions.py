"""Kill `up` and `down` at each change that they send to Compute Engine, or lose its reply. Nothing may leak."""

import itertools
import shutil

import pytest

from tests.support.compute_engine import ZONE
from tests.support.lab import wait_until

UP, DOWN = ["up", "--local"], ["down", "--local", "--yes"]
HOST, POD = "tpu7x-8", "tpu7x-16"
KINDS = ("instances", "boot_disks", "groups", "templates", "policies")
ONE_SLICE = {HOST: [1, 1, 0, 0, 0], POD: [2, 2, 1, 1, 1]}
# These are the firewall rules, and the instance or the template, the policy and the group.
LEAST_CHANGES = {HOST: 2, POD: 5}


def prepare(lab, type):
    lab.network()
    lab.configure(type=type, zone=ZONE, network="closed")


def killed(lab, command, **fault):
    """False if the command ended by itself, without making the call that the fault is for."""
    lab.cloud.steer("fault", action="stall", mutating=True, **fault)
    earlier = len(lab.mutations())

    def is_stalled():
        return any(call.get("fault") for call in lab.mutations()[earlier:])

    process = lab.background(*command)
    wait_until(lambda: is_stalled() or process.poll() is not None, seconds=200)
    process.kill()
    err = process.communicate()[1]
    lab.cloud.steer("clear-faults")
    assert is_stalled() or process.returncode == 0, err
    return is_stalled()


def move_to_another_machine(lab):
    for path in lab.home.iterdir():
        if path.name != "local":
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def assert_one_slice(lab, type):
    state = lab.inspect()
    assert [len(state[kind]) for kind in KINDS] == ONE_SLICE[type]
    assert {vm["status"] for vm in state["instances"]} == {"RUNNING"}


def test_another_machine_clears_up_a_pod_that_was_half_made_or_half_deleted(bare):
    bare.configure(type=POD, zone=ZONE)
    assert killed(bare, UP, match="POST.*/resourcePolicies$", after=True)
    move_to_another_machine(bare)
    bare(*UP)
    assert_one_slice(bare, POD)
    assert killed(bare, DOWN, match="DELETE.*/instanceGroupManagers/", after=True)
    move_to_another_machine(bare)
    bare(*DOWN)
    assert bare.leftovers() == []


@pytest.mark.long
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("type", [HOST, POD])
@pytest.mark.parametrize("after", [False, True], ids=["unsent-same-machine", "sent-new-machine"])
def test_up_and_down_finish_what_was_killed_at_any_change(bare, type, after):
    prepare(bare, type)
    for change in itertools.count():
        kills = []
        for command in (UP, DOWN):
            kills.append(killed(bare, command, skip=change, after=after))
            if after:
                move_to_another_machine(bare)
            bare(*command)
            if command is UP:
                assert_one_slice(bare, type)
        assert bare.leftovers() == [], f"after kills at change {change}"
        if not any(kills):
            break
    assert change >= LEAST_CHANGES[type]


@pytest.mark.long
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("type", [HOST, POD])
@pytest.mark.parametrize("new_machine", [False, True], ids=["same-machine", "new-machine"])
def test_down_straight_after_an_up_that_was_killed_at_any_change(bare, type, new_machine):
    prepare(bare, type)
    bare.conditions(pace=3)  # The killed command's operation is then still running when `down` looks.
    for change in itertools.count():
        was_killed = killed(bare, UP, skip=change, after=True)
        if new_machine:
            move_to_another_machine(bare)
        bare(*DOWN)
        assert bare.leftovers() == [], f"after a kill at change {change}"
        if not was_killed:
            break
    assert change >= LEAST_CHANGES[type]


@pytest.mark.long
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("type", [HOST, POD])
@pytest.mark.parametrize("request_ids_kept", [True, False])
@pytest.mark.parametrize("times", [1, 3], ids=["once", "three-times"])
def test_the_reply_to_every_change_is_lost(bare, type, request_ids_kept, times):
    prepare(bare, type)
    bare.conditions(request_ids_kept=request_ids_kept)
    collections = ["instances"] if type == HOST else ["instanceTemplates", "resourcePolicies", "instanceGroupManagers"]
    for name in ["firewalls", *collections]:
        for call in (f"POST.*/{name}$", f"DELETE.*/{name}/"):
            bare.cloud.steer("fault", match=call, action="hang-up", after=True, times=times)
    bare(*UP)
    assert_one_slice(bare, type)
    bare(*DOWN)
    assert bare.leftovers() == []
    assert len([call for call in bare.mutations() if call.get("fault")]) >= 2 * (len(collections) + 1)
