"""Getting a slice: zones, tiers, queues, grants, and every state that a name can be found in.

Each promise is tested once here. Its other cases are tables in tests/unit/test_acquire.py and test_power.py.
"""

import subprocess

import pytest

from tests.support.lab import PROJECT, ZONE, wait_until

A, B, C = "us-central1-a", "us-central1-b", ZONE


def zones(lab, **conditions):
    lab.conditions(zones={{"a": A, "b": B, "c": C}[key]: value for key, value in conditions.items()})


def request_state(lab):
    return next((request["state"]["state"] for request in lab.inspect()["requests"]), None)


def test_zones_are_tried_in_order_and_failed_tries_are_cleared(bare):
    zones(bare, a="preempting")
    assert bare.up("lab", "--type", "v3-8", "--zone", f"{A},{B}", "--zone", C, "--json").json["zone"] == B
    assert bare.creates() == [A, A, B]
    assert bare.leftovers() == [f"projects/{PROJECT}/locations/{B}/nodes/lab"]


def test_with_no_luck_each_zone_gives_its_reason(bare):
    zones(bare, a="none", b="closed", c="small-reservation")
    err = bare.up("lab", "--type", "v3-8", "--reserved", "--zone", f"{A},{B},{C}", code=3).err
    for line in (f"{A}: no capacity", f"{B}: zone closed", f"{C}: reservation too small", "nothing is billed"):
        assert line in err
    assert bare.leftovers() == []


def test_waiting_retries_only_what_can_succeed(bare):
    zones(bare, a="no-type", b="none", c="rate-limit")
    process = bare.background("up", "lab", "--local", "--type", "v3-8", "--zone", f"{A},{B}", "--wait", "5m")
    wait_until(lambda: bare.creates().count(B) >= 2)
    bare("local", "capacity", B, "normal")
    assert process.wait(timeout=120) == 0
    assert bare.creates().count(A) == 1 and len(bare.nodes()) == 1


def test_a_queued_request_moves_on_when_its_share_of_the_wait_is_over(bare):
    zones(bare, a="none", b="internal")
    flags = ["--type", "v3-8", "--queued", "--spot", "--wait", "6s", "--zone", f"{A},{B},{C}"]
    assert bare.up("lab", *flags, "--json").json["zone"] == C
    (request,) = bare.inspect()["requests"]
    assert request["spot"] == {} and bare.nodes()[0]["queuedResource"] == request["name"]
    assert "queued resource" in bare("stop", "lab", code=2).err

    bare("local", "preempt", "lab")
    wait_until(lambda: request_state(bare) == "SUSPENDED")
    zones(bare)
    assert bare("up", "lab", "--json").json["changes"][0] == "delete lab, which is SUSPENDED"
    assert len(bare.leftovers()) == 2
    bare("down", "lab", "--yes")
    assert bare.leftovers() == []


def test_down_removes_a_request_that_has_no_slice_yet(bare):
    zones(bare, a="none")
    process = bare.background("up", "lab", "--local", "--type", "v3-8", "--zone", A, "--queued")
    wait_until(lambda: request_state(bare) == "WAITING_FOR_RESOURCES")
    process.terminate()
    assert "it is billed from when it is ready" in process.communicate()[1]
    bare.conditions(pace=3, zones={})
    wait_until(lambda: request_state(bare) == "PROVISIONING")
    bare.conditions(pace=0.05)
    assert bare("ls", "--local", "--json").json[0]["name"] == "lab"
    bare("down", "lab", "--yes")
    assert bare.leftovers() == []


@pytest.mark.usefixtures("quick")
def test_multislice_is_one_group_of_workers(lab):
    lab.network()
    lab.configure(type="v4-8", slices=2, network="closed")
    workers = lab.up("--json").json["workers"]
    assert [(worker["index"], worker["slice"]) for worker in workers] == [(0, 0), (1, 1)]
    assert lab.sh("echo $TPUVM_WORKER $TPUVM_SLICE $TPUVM_WORKER_COUNT") == ["0 0 2", "1 1 2"]
    assert len({node["tags"][0] for node in lab.nodes()}) == 1 and len(lab.our_rules()) == 2
    assert [(one["name"], one["slices"]) for one in lab("ls", "--json").json] == [("lab", 2)]
    lab("down", "--yes")
    assert lab.leftovers() == []


def test_nothing_outside_the_grant_is_created(bare):
    (bare.home / "config.yaml").write_text(f"allow:\n  - {{zone: {C}, type: v6e, tier: spot}}\n")
    assert "is outside `allow`" in bare.up("lab", "--type", "v6e-8", "--zone", C, code=2).err
    bare.write("tpuvm.yaml", "allow: [{}]\n")
    assert "a project cannot set this" in bare.up("lab", "--type", "v3-8", code=2).err
    assert bare.mutations() == []


def test_up_replaces_a_dead_slice_and_waits_for_one_in_a_state_that_it_does_not_know(bare):
    bare.configure(zone=A)
    bare.up()
    before = bare.nodes()[0]["id"]
    bare.cloud.steer("preempt", name="lab")
    assert bare("up", "--json").json["changes"][0] == "delete lab, which is PREEMPTED"
    assert [node["id"] != before for node in bare.nodes()] == [True]

    mutations = bare.mutations()
    bare.cloud.steer("fields", name="lab", fields={"state": "A_STATE_FROM_THE_FUTURE"})
    assert bare("ls", "--json").json[0]["state"] == "UNRECOGNISED"
    process = bare.background("up")
    assert any(A in line for line in process.stderr), "it did not say that it waits"
    bare.cloud.steer("fields", name="lab", fields={"state": "READY"})
    assert process.wait(timeout=60) == 0 and bare.mutations() == mutations


@pytest.mark.usefixtures("quick")
def test_a_slice_preempted_during_setup_is_made_again(lab):
    lab.configure(spot=True, setup="if [ -e slow ]; then touch ~/started; sleep 600; fi")
    lab.write("slow", "")
    lab.conditions(preemption_lag=4)
    process = lab.background("up", "--local")
    wait_until(lambda: lab.inspect()["workers"].get("lab") and (lab.worker_home() / "started").exists())
    (lab.project / "slow").unlink()
    lab("local", "preempt", "lab")
    err = process.communicate(timeout=200)[1]
    assert process.returncode == 0 and "was preempted while it was being set up" in err, err
    assert len(lab.nodes()) == 1 and len(lab.creates()) == 2


def test_a_different_slice_of_the_same_name_is_explained(bare):
    bare.up("lab", "--type", "v3-8", "--zone", A)
    for flags, reason in (
        ("--type v4-8", "its type is v3-8, not v4-8"),
        ("--runtime-version tpu-vm-base", "its runtime version is tpu-ubuntu2204-base"),
        (f"--zone {B}", f"it is in {A}"),
    ):
        assert reason in bare("up", "lab", *flags.split(), code=2).err
    assert len(bare.mutations()) == 1
    assert bare("up", "lab", "--json").json["type"] == "v3-8", "a refused flag must not be remembered"


@pytest.mark.usefixtures("quick")
def test_stop_and_start(lab):
    lab.configure()
    before = lab.up("--json").json["workers"][0]["external_ip"]
    assert "STOPPED and not billed" in lab("stop").out
    assert "is STOPPED" in lab("run", "--", "true", code=1).err
    lab("start")
    assert lab.sh("echo on") == ["on"]
    lab("stop")
    again = lab("up", "--json").json
    assert again["changes"] == ["start lab"] and again["workers"][0]["external_ip"] != before


def test_two_ups_at_once_and_a_dead_holder(bare):
    bare.configure(zone=A)
    zones(bare, a="none")
    first = bare.background("up", "--local", "--wait", "1h")
    wait_until(bare.creates)
    second = bare.background("up", "--local")
    assert f"`tpuvm up` (process {first.pid})" in second.stderr.readline()
    first.kill()
    zones(bare)
    assert second.wait(timeout=60) == 0 and len(bare.nodes()) == 1


def test_two_machines_racing_end_with_one_slice(bare):
    twin = bare.colleague("twin")
    twin.variables["TPUVM_OWNER"] = "ada"
    # Both find nothing, and then both create.
    bare.cloud.steer("fault", match="GET .*/networks/default", action="gather", times=2)
    racers = [
        bare.background("up", "lab", "--local", "--type", "v3-8", "--zone", A),
        twin.background("up", "lab", "--type", "v3-8", "--zone", B),
    ]
    codes = [racer.wait(timeout=120) for racer in racers]
    assert len(bare.nodes()) == 1 and 0 in codes
    assert len(bare.creates()) == 2
    assert all(code == 0 or "it is in" in racer.stderr.read() for code, racer in zip(codes, racers, strict=True))


def test_a_slice_made_by_others_is_adopted_only_on_request(bare):
    theirs = {"ssh-keys": "eve:ssh-ed25519 AAAA eve", "startup-script": "true"}
    bare.foreign_node("lab", metadata=theirs, labels={"team": "lm"}, tags=["web"])
    for command in (["up", "lab"], ["down", "lab", "--yes"], ["stop", "lab"]):
        assert "--adopt" in bare(*command, "--local", code=2).err
    assert bare("ls", "--local", "--json").json[0]["managed"] is False
    assert bare.up("lab", "--adopt", "--json").json["changes"][1] == "adopt lab"
    (node,) = bare.nodes()
    assert node["metadata"]["startup-script"] == "true" and node["metadata"]["ssh-keys"].startswith(theirs["ssh-keys"])
    assert node["labels"]["team"] == "lm" and node["tags"][0] == "web"
    bare("down", "lab", "--yes")
    assert bare.leftovers() == []


@pytest.mark.usefixtures("quick")
def test_two_logins_on_one_slice(lab):
    bo = lab.colleague("bo")
    for person, word in ((lab, "first-secret"), (bo, "second-secret")):
        person.configure(secrets=["TOKEN"])
        person.variables["TOKEN"] = word
    lab.up("--yes")
    for command in (["up"], ["up", "--shared"], ["up", "lab"], ["down", "lab"], ["down", "--shared"]):
        assert "belongs to ada" in bo(*command, "--yes", code=2).err
    assert "--shared needs the slice's name too" in bo("up", "--shared", code=2).err
    refused = bo("run", "--", "true", code=1).err
    assert "belongs to ada" in refused and "export TPUVM_NAME=lab-" in refused and "up lab --shared" in refused
    assert "add your SSH key to lab" in bo("up", "lab", "--shared", "--yes", "--json").json["changes"]
    assert bo.sh("echo $USER $TOKEN") == ["bo second-secret"]
    assert "tpuvm down" not in bo("up", "lab", "--shared").out
    subprocess.run(["ssh", "-F", lab.home / "slices/lab/ssh_config", "-O", "exit", "lab.0"], capture_output=True)
    assert lab.sh("echo $USER $TOKEN") == ["ada first-secret"]
    assert lab("up", "--json").json["changes"] == [] and lab.nodes()[0]["labels"]["tpuvm-owner"] == "ada"
    bo("down", "lab", "--shared", "--yes")
    assert lab.leftovers() == []
