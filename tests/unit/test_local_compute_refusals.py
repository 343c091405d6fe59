"""What the local cloud's Compute Engine refuses, and in which shape."""

import pytest

from provision.localcloud.conditions import Conditions
from provision.localcloud.harsh import Harsh
from tests.support.compute_engine import (
    IMAGES,
    IN_REGION,
    IN_ZONE,
    SPOT,
    SPOT_IN_GROUP,
    TPU7X,
    ZONE,
    Compute,
    boot_disk,
    group,
    instance,
    lifetime,
    properties,
    reason,
)
from tests.support.lab import PROJECT

pytestmark = pytest.mark.xdist_group("local-compute-refusals")
INSTANCES, GROUPS = f"{IN_ZONE}/instances", f"{IN_ZONE}/instanceGroupManagers"
FLEX = lifetime(600, "FLEX_START")


def waits(seconds):
    return {"requestValidForDuration": {"seconds": str(seconds)}}


def says(reply, code, words):
    assert reply["error"]["code"] == code and words in reply["error"]["errors"][0]["message"], reply


@pytest.fixture(scope="module")
def world(shared_lab):
    """One VM and one slice, a closed network, and disks of three types."""
    shared_lab.conditions(pace=0)
    shared_lab.network()
    for kind in ("pd-balanced", "hyperdisk-balanced", "hyperdisk-ml"):
        shared_lab.cloud.steer("disk", project=PROJECT, zone=ZONE, name=kind, type=kind)
    compute = Compute(shared_lab.cloud)
    compute.make_instance("vm")
    compute.make_group("pod")
    return compute


@pytest.fixture
def compute(world, shared_lab):
    before = world.cloud.steer("conditions")
    yield world
    shared_lab.conditions(**before)
    assert [one["name"] for one in shared_lab.inspect()["instances"]] == ["vm", "pod-w-001", "pod-w-002"]


def with_disk(source, mode):
    return {"disks": [boot_disk(), {"source": source, "mode": mode}]}


@pytest.mark.parametrize(
    ("fields", "code", "words"),
    [
        ({"scheduling": {"onHostMaintenance": "MIGRATE"}}, 400, "TERMINATE"),
        ({"scheduling": SPOT_IN_GROUP}, 400, "to DELETE"),
        ({"scheduling": {**SPOT, "automaticRestart": True}}, 400, "AutomaticRestart"),
        ({"scheduling": {"instanceTerminationAction": "DELETE"}}, 400, "limited run time"),
        ({"scheduling": {"maxRunDuration": {"seconds": "600"}}}, 400, "must be DELETE"),
        ({"scheduling": lifetime(29)}, 400, "30 seconds"),
        ({"scheduling": lifetime(120 * 86400 + 1)}, 400, "120 days"),
        ({"scheduling": {**SPOT, "terminationTime": "2020-01-01T00:00:00Z"}}, 400, "30 seconds"),
        ({"scheduling": lifetime(599, "FLEX_START"), "params": waits(0)}, 400, "10 minutes"),
        ({"scheduling": lifetime(7 * 86400 + 1, "FLEX_START"), "params": waits(0)}, 400, "7 days"),
        ({"scheduling": FLEX}, 400, "requestValidForDuration"),
        ({"scheduling": FLEX, "params": waits(89)}, 400, "between 90 and 7200"),
        ({"scheduling": FLEX, "params": waits(7201)}, 400, "between 90 and 7200"),
        ({"scheduling": lifetime(600, "RESERVATION_BOUND")}, 400, "SPECIFIC_RESERVATION"),
        ({"machineType": TPU7X}, 400, "URL is malformed"),
        ({"machine_type": "tpu9-standard-4t"}, 400, "does not exist"),
        ({"machine_type": "ct6e-standard-8t"}, 400, "threadsPerCore"),
        ({"disks": [boot_disk(diskType="hyperdisk-balanced")]}, 400, "URL is malformed"),
        ({"disks": [boot_disk(diskType=f"{IN_ZONE}/diskTypes/pd-balanced")]}, 400, "cannot be used"),
        (
            {
                "machine_type": "ct5p-hightpu-4t",
                "disks": [boot_disk(diskType=f"{IN_ZONE}/diskTypes/hyperdisk-balanced")],
            },
            400,
            "cannot be used",
        ),
        ({"disks": [boot_disk(diskSizeGb="9")]}, 400, "image's size"),
        ({"disks": [boot_disk(sourceImage=IMAGES + "tpu-ubuntu2204-base")]}, 404, "not found"),
        (with_disk("hyperdisk-ml", "READ_ONLY"), 400, "URL is malformed"),
        (with_disk(f"{IN_ZONE}/disks/hyperdisk-balanced", "READ_ONLY"), 400, "read-only"),
        (with_disk(f"{IN_ZONE}/disks/pd-balanced", "READ_WRITE"), 400, "cannot be used"),
        (with_disk(f"{IN_ZONE}/disks/vm", "READ_WRITE"), 400, "already being used"),
        ({"networkInterfaces": [{"network": "global/networks/closed"}]}, 400, "Subnetwork should be specified"),
        ({"networkInterfaces": [{"nicType": "VIRTIO_NET"}]}, 400, "GVNIC"),
        ({"serviceAccounts": [{"email": "default", "scopes": ["cloud-platform"]}]}, 400, "aliases"),
        ({"labels": {"python": "3.10"}}, 400, "format constraints"),
        ({"metadata": {"startup-script": "x" * (256 * 1024 + 1)}}, 400, "256 KiB"),
        ({"guestAccelerators": []}, 501, "does not model"),
    ],
)
def test_instances(compute, fields, code, words):
    says(compute("POST", INSTANCES, instance("new", **fields)), code, words)


@pytest.mark.parametrize(
    ("fields", "code", "words"),
    [
        ({"properties": properties(f"{IN_ZONE}/machineTypes/{TPU7X}")}, 400, "not a URL"),
        ({"properties": properties(disks=[boot_disk(diskType=f"{IN_ZONE}/diskTypes/x")])}, 400, "not a URL"),
        ({"properties": properties(**with_disk(f"{IN_ZONE}/disks/hyperdisk-ml", "READ_ONLY"))}, 400, "not a URL"),
        ({"properties": properties(), "labels": {"a": "b"}}, 501, "'labels'"),
    ],
)
def test_templates(compute, fields, code, words):
    says(compute("POST", f"{IN_REGION}/instanceTemplates", {"name": "new", **fields}), code, words)


@pytest.mark.parametrize(
    ("template", "fields", "words"),
    [
        ({}, {"targetSizePolicy": {}}, "require BULK mode"),
        ({}, {"instanceLifecyclePolicy": {}}, "DO_NOTHING"),
        ({}, {"targetSize": 1}, "exactly 2 VMs"),
        ({}, {"resourcePolicies": {"workloadPolicy": "pod"}}, "URL is malformed"),
        ({}, {"resourcePolicies": {"workloadPolicy": "regions/us-east5/resourcePolicies/pod"}}, "region of the group"),
        ({}, {"baseInstanceName": "n" * 53 + "-###[1]"}, "52"),
        ({"topology": "4x4"}, {"targetSize": 4}, "not supported by machine type"),
        ({"scheduling": SPOT}, {}, "termination action DELETE cannot be used"),
        ({"scheduling": {**lifetime(600), **SPOT_IN_GROUP}}, {}, "limited run time"),
        (with_disk("hyperdisk-ml", "READ_WRITE"), {}, "READ_ONLY"),
    ],
)
def test_groups(compute, template, fields, words):
    compute.prepare_group("new", **template)
    reply = compute("POST", GROUPS, group("new", **fields))
    for kind in ("instanceTemplates", "resourcePolicies"):
        compute.do("DELETE", f"{IN_REGION}/{kind}/new")
    says(reply, 400, words)


@pytest.mark.parametrize(
    ("method", "path", "expected"),
    [
        *(("POST", f"{INSTANCES}/vm/{verb}", (400, "badRequest")) for verb in ("stop", "start", "suspend")),
        ("POST", f"{INSTANCES}/pod-w-001/reset", (400, "badRequest")),
        *(("POST", f"{GROUPS}/pod/{verb}", (400, "badRequest")) for verb in ("resizeRequests", "deleteInstances")),
        ("POST", f"{GROUPS}/pod/resize?size=4", (400, "invalid")),
        ("DELETE", f"{IN_REGION}/instanceTemplates/pod", (400, "resourceInUseByAnotherResource")),
        ("DELETE", f"{IN_REGION}/resourcePolicies/pod", (400, "resourceInUseByAnotherResource")),
        ("DELETE", f"{INSTANCES}/vm?requestId=00000000-0000-0000-0000-000000000000", (400, "invalid")),
        ("DELETE", f"{INSTANCES}/other", (404, "notFound")),
        ("POST", f"{INSTANCES}/vm/setLabels", (412, "conditionNotMet")),
        ("GET", f"{INSTANCES}?maxResults=501", (400, "invalid")),
        ("GET", f"{INSTANCES}?filter=(name=vm", (400, "invalid")),
        ("GET", f"{INSTANCES}?filter=name eq vm AND status=RUNNING", (400, "invalid")),
    ],
)
def test_other_calls(compute, method, path, expected):
    assert reason(compute(method, path)) == expected


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        ({"compute_api_disabled": True}, (403, "accessNotConfigured")),
        ({"denied": ["compute.*"]}, (403, "forbidden")),
        ({"denied": ["iam.serviceAccounts.actAs"]}, (403, "forbidden")),
        ({"tpu7x_allowlisted": False}, (403, "forbidden")),
        ({"zones": {ZONE: "rate-limit"}}, (403, "rateLimitExceeded")),
        ({"zones": {ZONE: "no-type"}}, (400, "invalid")),
        ({"quota": {ZONE: 31}}, (403, "quotaExceeded")),
        ({"compute_quota": {ZONE: 0}, "quota_refused_at_once": False}, "QUOTA_EXCEEDED"),
        ({"zones": {ZONE: "none"}}, "ZONE_RESOURCE_POOL_EXHAUSTED"),
        ({"zones": {ZONE: "none"}, "disguised_stockouts": True}, "INTERNAL_ERROR"),
        ({"zones": {ZONE: "preempting"}}, "UNSUPPORTED_OPERATION"),
    ],
)
def test_conditions_refuse_at_once_or_in_the_operation(shared_lab, compute, conditions, expected):
    shared_lab.conditions(**conditions)
    reply = compute("POST", INSTANCES, instance("new", scheduling=SPOT))
    assert (reason(reply) if "error" in reply else compute.finish(reply)["error"]["errors"][0]["code"]) == expected


@pytest.mark.parametrize("name", ["worker_number_shown", "progress_errors_nested", "disguised_stockouts"])
def test_the_harsh_mode_shows_both_variants(name):
    assert {getattr(Harsh(seed).worsen(Conditions()), name) for seed in range(20)} == {True, False}


def test_the_harsh_mode_uses_compute_engines_own_transient_errors():
    harsh, line = Harsh(1), f"POST /compute/v1/projects/p/{INSTANCES}/vm/setLabels"
    faults = filter(None, (harsh.fault(line, mutating=True, by_worker=False) for _ in range(2000)))
    seen = {fault.get("reason") or fault.get("status") for fault in faults}
    assert seen == {"rateLimitExceeded", "resourceNotReady", "UNAVAILABLE", None}
