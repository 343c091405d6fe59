"""The bill stops with no tpuvm process left on the laptop."""

import contextlib
import json
import os
import signal
import socket
import time

import pytest

from tests.support.buckets import gcs_bucket
from tests.support.lab import ZONE, wait_until

pytestmark = pytest.mark.usefixtures("quick")


def by_workers(lab):
    return [(call["method"], call["path"].split("/")[-2]) for call in lab.mutations() if call["by_worker"]]


def watchdog(lab, worker=0):
    return wait_until(lambda: lab.lockers(lab.root(worker) / "var/lib/tpuvm/warden.lock"))[0]


def idle_seconds(lab, worker):
    """What this worker's watchdog tells the first worker, whose decision tests/unit/test_in_use.py has."""
    machine = lab.inspect()["workers"]["lab"][worker]
    address = machine["internal_ip"], int(machine["variables"]["TPUVM_WATCHDOG_PORT"])
    with contextlib.suppress(OSError, ValueError), socket.create_connection(address, 60) as peer:
        return float(peer.recv(64))
    return None


def test_a_dead_watchdog_comes_back_or_is_reported(lab):
    lab.configure(idle_timeout="1h", max_lifetime="2h")
    assert "deletes itself" in lab.up().out
    first = watchdog(lab)
    os.kill(first, signal.SIGKILL)
    second = wait_until(lambda: (pid := watchdog(lab)) != first and pid)
    assert lab("status", "--json").json["deadlines"]["enforced"] is True

    os.killpg(os.getpgid(second), signal.SIGKILL)  # with the loop that restarts it
    shown = lab("status").out
    assert "the watchdog is not running" in shown and "deletes itself" not in shown
    assert "deadline-not-enforced" in [one["id"] for one in lab("doctor", "--json", code=1).json["findings"]]
    assert "deletes itself" in lab("up").out and "deletes itself" in lab("status").out

    lab.conditions(powerless_workers=True)
    assert "roles/tpu.admin" in lab("status").out and lab("status", "--json").json["deleted_at"] is None
    again = lab("up", "--force")
    assert "will not work" in again.err and "deletes itself" not in again.out


def test_a_busy_slice_is_left_alone_and_an_idle_one_deletes_itself(lab):
    script = "#!/usr/bin/env python3\nopen('theirs-ran', 'a').write('x')\n"
    lab.configure(type="v4-16", idle_timeout="1h", metadata={"startup-script": script}, outputs=str(lab.folder))
    assert "after 60 min idle" in lab.up().out
    lab("run", "--detach", "--worker", "1", "--", "echo weights > result; mkfifo ~/go; read < ~/go")
    assert by_workers(lab) == [("PATCH", "nodes")] and (lab.root(1) / "theirs-ran").read_text() == "x"
    assert lab("up", "--json").json["changes"] == [] and len(by_workers(lab)) == 1

    wait_until(lambda: idle_seconds(lab, 0) and idle_seconds(lab, 1) is not None)
    assert idle_seconds(lab, 1) == 0, "a job that only waits"
    (lab.worker_home(1) / "go").write_text("\n")
    wait_until(lambda: idle_seconds(lab, 1))
    with open(lab.root(1) / "dev/accel0"):
        assert idle_seconds(lab, 1) == 0, "a held chip"
    os.kill(watchdog(lab, 1), signal.SIGSTOP)
    status = lab("status", "--json").json
    assert status["idle_timeout"] is None and "on worker 1" in status["deadlines"]["problems"][0]

    lab.cloud.steer("reboot", name="lab", worker=1)
    wait_until(lambda: idle_seconds(lab, 1) is not None)
    lab("up", "--idle-timeout", "2s")
    wait_until(lambda: lab.nodes() == [])
    assert by_workers(lab)[-1] == ("DELETE", "nodes")
    assert [path.read_text() for path in lab.folder.glob("tpuvm-files/lab/*-ada/worker-1/result")] == ["weights\n"]
    for command in (["status"], ["run", "--", "true"]):
        told = lab(*command, code=None).err
        assert "had an idle timeout of 2 s" in told and "tpuvm-files/lab/" in told


def test_a_deadline_holds_for_a_queued_slice_that_comes_after_the_laptop_closed(lab):
    lab.cloud.steer("capacity", zone=ZONE, condition="none")
    lab.configure(queued=True, zone=ZONE, max_lifetime="2s")
    process = lab.background("up", "--local")
    wait_until(lambda: lab.inspect()["requests"])
    process.kill()
    lab.cloud.steer("capacity", zone=ZONE, condition="normal")
    wait_until(lambda: lab.leftovers() == [])
    assert by_workers(lab) == [("DELETE", "queuedResources")]


def test_deadlines_change_on_a_running_slice(bare):
    lab = bare
    lab.conditions(powerless_workers=True, clock_offset=-7200)
    lab.configure()
    lab.up()
    changed = lab("up", "--max-lifetime", "1h", "--force", "--json")
    assert "have lab delete itself in 60 min" in changed.json["changes"] and "roles/tpu.admin" in changed.err
    assert changed.json["deleted_at"] > time.time() + 3000, "it counts from now, not from the slice's making"
    lab.conditions(powerless_workers=False)
    assert lab.colleague("bo")("up", "lab", "--shared", "--json").json["deleted_at"] == changed.json["deleted_at"]
    lab("stop")
    lab("start")
    assert lab("status", "--json").json["deleted_at"] > changed.json["deleted_at"]
    assert lab("up", "--max-lifetime", "off", "--json").json["deleted_at"] is None
    assert "startup-script" not in lab.nodes()[0]["metadata"]
    wait_until(lambda: not lab.lockers(lab.root() / "var/lib/tpuvm/warden.lock"))
    lab("up", "--max-lifetime", "3s", code=None)
    wait_until(lambda: lab.nodes() == [])


def test_then_down_saves_the_logs_first(lab):
    tokens = {"nobody"}
    with gcs_bucket(tokens, []) as variables:
        lab.variables.update(variables)
        lab.configure(type="v4-16", queued=True, outputs="gs://bucket/runs")
        assert "roles/storage.objectUser" in lab.up(code=1).err
        tokens.add("")
        assert "outputs: gs://bucket is in US, so reading it costs $0.02 per GiB" in " ".join(lab.up().err.split())
        assert "use --then down" in lab("run", "--then", "stop", "--", "true", code=2).err

        lab("run", "--detach", "--then", "down", "--", "sleep 600")
        lab("cancel")
        job = lab("run", "--detach", "--then", "down", "--", "echo to $TPUVM_OUTPUTS; exit $TPUVM_WORKER").out.strip()
        wait_until(lambda: lab.leftovers() == [])
        saved = f"runs/tpuvm-logs/lab/{job}/worker-1"
        assert lab.read_bucket(f"{saved}.log") == b"to gs://bucket/runs\n"
        assert json.loads(lab.read_bucket(f"{saved}.json"))["exit_code"] == 1
    assert by_workers(lab).count(("DELETE", "queuedResources")) == 1


def test_then_stop_and_what_is_said_at_launch(lab):
    lab.configure(outputs="off")
    lab.up()
    lab.conditions(powerless_workers=True)
    assert (
        "roles/tpu.admin" in lab("run", "--then", "down", "--", "true", code=1).err and lab("jobs", "--json").json == []
    )
    lab.conditions(powerless_workers=False)
    lab("run", "--detach", "--then", "down", "--", "sleep 600")
    assert "Withdrew the --then down" in lab("stop").err
    lab("start")
    lab.configure(outputs=str(lab.worker_home() / "runs"))
    assert "boot disk" in lab("run", "--then", "down", "--", "true", code=2).err
    assert lab("run", "--then", "stop", "--", "echo done").out == "[0] done\n"
    wait_until(lambda: lab.nodes()[0]["state"] == "STOPPED")
