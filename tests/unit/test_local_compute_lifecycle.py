"""The lives of the local cloud's VMs and groups, as Compute Engine's API and a guest see them."""

import shlex
import sys
import time
import uuid
from datetime import datetime
from pathlib import Path

import asyncssh
import pytest
import requests

from tests.support.compute_engine import (
    IN_REGION,
    IN_ZONE,
    SPOT,
    SPOT_IN_GROUP,
    ZONE,
    Compute,
    boot_disk,
    group,
    instance,
    lifetime,
    reason,
)
from tests.support.lab import PROJECT, wait_until

INSTANCES, GROUPS = f"{IN_ZONE}/instances", f"{IN_ZONE}/instanceGroupManagers"


@pytest.fixture
def compute(lab):
    lab.conditions(pace=0.01)
    return Compute(lab.cloud)


def names(lab, kind):
    return sorted(one["name"] for one in lab.inspect()[kind])


def test_a_vm_gets_none_of_gclouds_defaults_and_its_disk_then_leaks(lab, compute):
    bare = {"disks": [boot_disk(auto_delete=False)], "networkInterfaces": [{}], "serviceAccounts": []}
    made = compute.make_instance("vm", **bare)
    assert (made["status"], made["disks"][0]["diskSizeGb"]) == ("RUNNING", "10")
    assert "accessConfigs" not in made["networkInterfaces"][0]
    assert compute.metadata("vm", "instance/service-accounts/default/token").status_code == 404
    assert reason(compute("GET", f"{INSTANCES}/vm/getGuestAttributes", queryPath="hostkeys/"))[0] == 400
    assert reason(compute("DELETE", f"{IN_ZONE}/disks/vm")) == (400, "resourceInUseByAnotherResource")
    compute.do("DELETE", f"{INSTANCES}/vm")
    assert (names(lab, "instances"), names(lab, "boot_disks")) == ([], ["vm"])
    assert reason(compute("POST", INSTANCES, instance("vm"))) == (409, "alreadyExists")


def test_a_repeated_request_id_and_a_stale_fingerprint_change_nothing(compute):
    request_id = str(uuid.uuid4())
    first = compute.do("POST", INSTANCES, instance("vm", labels={"a": "1"}), requestId=request_id)
    assert compute("POST", INSTANCES, instance("vm"), requestId=request_id)["name"] == first["name"]
    old = compute("GET", f"{INSTANCES}/vm")
    for call, body in {
        "setLabels": {"labels": {"b": "2"}, "labelFingerprint": old["labelFingerprint"]},
        "setMetadata": {"items": [{"key": "k", "value": "v"}], "fingerprint": old["metadata"]["fingerprint"]},
        "setTags": {"items": ["t"], "fingerprint": old["tags"]["fingerprint"]},
    }.items():
        compute.do("POST", f"{INSTANCES}/vm/{call}", body)
        assert reason(compute("POST", f"{INSTANCES}/vm/{call}", body)) == (412, "conditionNotMet")
    assert compute("GET", f"{INSTANCES}/vm")["labels"] == {"b": "2"}
    assert compute.metadata("vm", "instance/attributes/k").text == "v"


def test_a_group_waits_with_reasons_is_served_later_and_numbers_its_workers_apart_from_names(lab, compute):
    lab.conditions(zones={ZONE: "none"})
    compute.prepare_group("pod", metadata={"enable-guest-attributes": "TRUE"})
    compute.do("POST", GROUPS, group("pod"))
    check = wait_until(lambda: compute.group_status("pod")["bulkInstanceOperation"].get("lastProgressCheck"))
    assert check["error"]["errors"][0]["code"] == "ZONE_RESOURCE_POOL_EXHAUSTED"
    assert (compute.statuses("pod"), names(lab, "boot_disks")) == (["PENDING"] * 2, [])
    lab.conditions(zones={}, quota={ZONE: 8}, progress_errors_nested=False)
    wait_until(lambda: compute("GET", f"{GROUPS}/pod/listErrors")["items"][0]["error"]["code"] == "QUOTA_EXCEEDED")
    assert "errors" in compute.group_status("pod")["bulkInstanceOperation"]["lastProgressCheck"]

    lab.conditions(quota={})
    wait_until(lambda: compute.slice_state("pod") == "ACTIVE")
    assert compute.metadata("pod", "instance/attributes/worker-network-endpoints").text == "pod-w-002,pod-w-001"
    tpu_env = compute.metadata("pod", "instance/attributes/tpu-env", worker=1).text.splitlines()
    assert {"TPU_ACCELERATOR_TYPE: 'tpu7x-16'", "TPU_WORKER_ID: '1'", "HOST_BOUNDS: '1,1,2'"} < set(tpu_env)
    assert lab.inspect()["workers"]["pod"][0]["variables"]["JAX_NUM_CPU_DEVICES"] == "8"
    assert "agent-worker-number" not in str(compute("GET", f"{INSTANCES}/pod-w-001")["metadata"])
    wait_until(
        lambda: "queryValue" in compute("GET", f"{INSTANCES}/pod-w-001/getGuestAttributes", queryPath="hostkeys/")
    )

    compute.as_worker("pod")("DELETE", f"{GROUPS}/pod")
    wait_until(lambda: not names(lab, "groups"))
    assert (names(lab, "instances"), names(lab, "disks"), names(lab, "templates")) == ([], [], ["pod"])
    compute.do("DELETE", f"{IN_REGION}/instanceTemplates/pod")


def test_preemption_removes_one_host_and_leaves_a_groups_vms_terminated(lab, compute):
    alone = compute.make_instance("vm", scheduling=SPOT)
    compute.make_group("pod", scheduling=SPOT_IN_GROUP)
    ids = {one["id"] for one in lab.inspect()["instances"]}
    for name in ("vm", "pod"):
        lab.cloud.steer("preempt", name=name)
    wait_until(lambda: compute.statuses("pod") == ["TERMINATED"] * 2 and "vm" not in names(lab, "instances"))
    assert (compute.slice_state("pod"), names(lab, "boot_disks")) == ("FAILED", ["pod-w-001", "pod-w-002"])
    assert compute.events("compute.instances.preempted") == ids and alone["id"] in ids

    compute.do("POST", f"{GROUPS}/pod/resize", size=0)
    wait_until(lambda: not compute.statuses("pod"))
    compute.do("POST", f"{GROUPS}/pod/resize", size=2)
    wait_until(lambda: compute.slice_state("pod") == "ACTIVE")


def test_a_repair_heals_and_a_power_off_fails_the_slice(lab, compute):
    lab.conditions(worker_number_shown=True)
    compute.make_group("pod")
    assert {"key": "agent-worker-number", "value": "1"} in compute("GET", f"{INSTANCES}/pod-w-001")["metadata"]["items"]
    lab.cloud.steer("repair", name="pod", seconds=600)
    assert (compute.slice_state("pod"), compute.statuses("pod")) == ("REACTIVATING", ["REPAIRING"] * 2)
    lab.cloud.steer("repair", name="pod", seconds=0)
    wait_until(lambda: compute.slice_state("pod") == "ACTIVE")
    lab.cloud.steer("shutdown", name="pod", worker=0)
    wait_until(lambda: compute.statuses("pod") == ["RUNNING", "TERMINATED"])
    assert compute.slice_state("pod") == "FAILED"
    assert compute.events("compute.instances.guestTerminate") == {compute("GET", f"{INSTANCES}/pod-w-002")["id"]}


def test_a_flex_start_vm_waits_and_google_ends_it(lab, compute):
    lab.conditions(zones={ZONE: "none"}, operation_wait=0)
    flex = {"scheduling": lifetime(3600, "FLEX_START"), "params": {"requestValidForDuration": {"seconds": "90"}}}
    started = {name: compute("POST", INSTANCES, instance(name, **flex)) for name in ("cancelled", "late", "served")}
    assert compute.finish(started["late"])["status"] == "RUNNING"
    assert [one["status"] for one in lab.inspect()["instances"]] == ["PENDING"] * 3
    lab.conditions(operation_wait=120)
    compute.do("DELETE", f"{INSTANCES}/cancelled")
    lab.cloud.steer("expire", name="late")
    assert compute.finish(started["late"])["error"]["errors"][0]["code"] == "ZONE_RESOURCE_POOL_EXHAUSTED"
    lab.conditions(zones={})
    assert "error" not in compute.finish(started["served"]) and names(lab, "instances") == ["served"]
    served = compute("GET", f"{INSTANCES}/served")
    ends = datetime.fromisoformat(served["resourceStatus"]["scheduling"]["terminationTimestamp"])
    assert ends.timestamp() == pytest.approx(time.time() + 3600, abs=300)
    lab.cloud.steer("expire", name="served")
    wait_until(lambda: not names(lab, "instances"))
    assert compute.events("compute.instances.deferredDelete") == {served["id"]}


def test_lists_have_filters_pages_and_unreachable_zones(lab, compute):
    for name, labels in {"a": {"k": "x"}, "b": {"k": "y"}, "c": {}}.items():
        compute.do("POST", f"{IN_ZONE}/disks", {"name": name, "labels": labels})
    for text, expected in {
        "labels.k=x": "a",
        "labels.k:*": "ab",
        '(labels.k = "y") OR (name = c)': "bc",
        "labels.k:* AND name != a": "b",
        'name eq "[ac]"': "ac",
    }.items():
        assert "".join(one["name"] for one in compute("GET", f"{IN_ZONE}/disks", filter=text)["items"]) == expected
    lab.conditions(page_size=2, unreachable=["us-east5-a"])
    assert reason(compute("GET", "aggregated/disks"))[0] == 503
    first = compute("GET", "aggregated/disks", returnPartialSuccess="true")
    second = compute("GET", "aggregated/disks", returnPartialSuccess="True", pageToken=first["nextPageToken"])
    assert [len(page["items"][IN_ZONE]["disks"]) for page in (first, second)] == [2, 1]
    assert first["unreachables"] == ["zones/us-east5-a"]


def test_a_small_vm_runs_its_script_at_every_boot_and_has_only_its_scopes_and_roles(lab, compute):
    lab.conditions(zones={ZONE: "none"})
    script = {"startup-script": '#!/bin/sh\necho "$TPUVM_SSH_PORT" >> boots'}
    compute.make_instance("small", "e2-small", metadata=script)
    boots = Path(lab.root(name="small"), "boots")
    wait_until(boots.exists)
    lab.cloud.steer("reboot", name="small")
    wait_until(lambda: boots.read_text().split() == [str(lab.cloud.ssh_port)] * 2)

    lab.conditions(denied_to_vms=["compute.instances.*"])
    assert reason(compute.as_worker("small")("GET", INSTANCES)) == (403, "forbidden")
    assert "items" in compute.as_worker("small")("GET", f"{IN_ZONE}/disks") and "items" in compute("GET", INSTANCES)
    read_only = [{"email": "default", "scopes": ["https://www.googleapis.com/auth/devstorage.read_only"]}]
    compute.make_instance("narrow", "e2-small", serviceAccounts=read_only)
    assert "authentication scopes" in compute.as_worker("narrow")("GET", f"{IN_ZONE}/disks")["error"]["message"]
    lab.cloud.steer("bucket", name="runs")
    token = {"Authorization": f"Bearer {compute.as_worker('narrow').token}"}
    read = requests.get(f"{lab.cloud.url}storage/v1/b/runs/o", headers=token, timeout=30)
    written = requests.post(f"{lab.cloud.url}upload/storage/v1/b/runs/o?name=a", headers=token, timeout=30)
    assert (read.status_code, written.status_code) == (200, 403)


def test_on_a_small_vm_googles_library_logs_in_and_ssh_reaches_a_worker_by_both_addresses(lab, compute):
    key = asyncssh.generate_private_key("ssh-ed25519")
    key.write_private_key(key_file := lab.folder / "key")
    key_file.chmod(0o600)
    worker = compute.make_instance("vm", metadata={"ssh-keys": f"ada:{key.export_public_key().decode()}"})
    (interface,) = worker["networkInterfaces"]
    log_in = (
        "import google.auth, google.auth.transport.requests as transport; credentials, project = google.auth.default();"
        "credentials.refresh(transport.Request()); print(project, credentials.service_account_email)"
    )
    ssh = f'ssh -F none -i {key_file} -p "$TPUVM_SSH_PORT" -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null'
    script = f"""#!/bin/sh
        export HOME="$PWD"
        {shlex.join([sys.executable, "-c", log_in])} > seen
        for address in {interface["networkIP"]} {interface["accessConfigs"][0]["natIP"]}; do
            {ssh} -o IdentityAgent=none -o ConnectionAttempts=30 "ada@$address" hostname >> seen
        done
        touch done
    """
    compute.make_instance("small", "e2-small", metadata={"startup-script": script})
    root = lab.root(name="small")
    wait_until((root / "done").exists)
    account = worker["serviceAccounts"][0]["email"]
    assert (root / "seen").read_text().split() == [PROJECT, account, "vm", "vm"]
