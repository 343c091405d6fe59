"""Local workers boot and are preempted in the order that Google's are."""

from concurrent.futures import ThreadPoolExecutor

import requests

from tests.support.lab import PROJECT, ZONE, is_running, wait_until

NODES = f"/v2/projects/{PROJECT}/locations/{ZONE}/nodes"
# It notes each signal, and exits only when the test lets it.
SAVER = """#!/bin/bash
trap 'echo TERM >> {folder}/signals' TERM
trap 'echo HUP >> {folder}/signals' HUP
echo $$ > {folder}/pid
until [ -e {folder}/saved ]; do sleep 0.05; done
"""


def start_saver(lab):
    lab.foreign_node("lab", metadata={"startup-script": SAVER.format(folder=lab.folder)})
    return int(wait_until(lambda: read(lab.folder / "pid")))


def read(path):
    return path.read_text() if path.exists() else ""


def test_a_preempted_worker_gets_the_key_the_signals_and_time_to_save(lab):
    lab.conditions(shutdown_grace=600)
    pid = start_saver(lab)
    root = lab.root()
    host = lab.inspect()["workers"]["lab"][0]["variables"]["GCE_METADATA_HOST"]

    def ask(**query):
        url = f"http://{host}/computeMetadata/v1/instance/preempted"
        return requests.get(url, params=query, headers={"Metadata-Flavor": "Google"}, timeout=60)

    before = ask(wait_for_change="true", timeout_sec=1)
    assert before.text == "FALSE"
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(ask, wait_for_change="true", last_etag=before.headers["ETag"])
        lab.cloud.steer("preempt", name="lab")
        assert waiting.result().text == "TRUE"

    lab.cloud.call("DELETE", f"{NODES}/lab")
    wait_until(lambda: sorted(read(lab.folder / "signals").split()) == ["HUP", "TERM"])
    assert ask(wait_for_change="true", timeout_sec=1).text == "TRUE"
    assert is_running(pid), "not even a deletion cuts the grace short"

    (lab.folder / "saved").touch()
    wait_until(lambda: not root.exists() and not lab.nodes())


def test_what_outlasts_the_grace_is_killed(lab):
    lab.conditions(shutdown_grace=0.5)
    pid = start_saver(lab)
    lab.cloud.steer("shutdown", name="lab", worker=0)
    wait_until(lambda: not is_running(pid))
    assert lab.nodes()[0]["state"] == "READY"


def test_a_worker_can_boot_long_before_its_node_is_ready(lab):
    lab.conditions(boot_lead=600)
    script = f"#!/bin/sh\ntouch {lab.folder}/booted\n"
    node = {"acceleratorType": "v3-8", "runtimeVersion": "tpu-ubuntu2204-base", "metadata": {"startup-script": script}}
    lab.cloud.call("POST", f"{NODES}?nodeId=lab", node)
    wait_until((lab.folder / "booted").exists)
    assert lab.nodes()[0]["state"] == "CREATING"


def test_the_startup_scripts_of_a_large_pod_take_turns(bare):
    started, go = bare.folder / "started", bare.folder / "go"
    started.mkdir()
    script = f"touch {started}/$(hostname); setsid sh -c 'until [ -e {go} ]; do sleep 1; done' &"
    bare.foreign_node("pod", acceleratorType="v3-512", metadata={"startup-script": script})
    wait_until(lambda: len(list(started.iterdir())) >= 32)
    assert bare("ls", "--local", "--json").json[0]["type"] == "v3-512"
    assert len(list(started.iterdir())) == 32
    go.touch()
    wait_until(lambda: len(list(started.iterdir())) == 64)
