"""Flex-start on the local cloud's TPU API, which only v2alpha1 knows."""

import time
from datetime import datetime

import pytest

from provision.localcloud.control import LocalCloudError
from tests.support.lab import PROJECT, wait_until

LOCATION = f"projects/{PROJECT}/locations/us-east5-a"


def request(lab, version="v2alpha1", accelerator="v6e-4", duration="3600s", **fields):
    node = {"acceleratorType": accelerator, "runtimeVersion": "v2-alpha-tpuv6e"}
    body = {
        "tpu": {"nodeSpec": [{"parent": LOCATION, "nodeId": "flex", "node": node}]},
        "provisioningModel": "FLEX_START",
        "runDuration": {"maxRunDuration": duration},
        **fields,
    }
    lab.cloud.call("POST", f"/{version}/{LOCATION}/queuedResources?queuedResourceId=flex", body)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"version": "v2"}, "Unknown name"),
        ({"duration": "604801s"}, "at most 7 days"),
        ({"runDuration": {}}, "needs a max_run_duration"),
        ({"spot": {}}, "cannot be combined"),
        ({"accelerator": "v4-8"}, "not supported for v4-8"),
    ],
)
def test_refusals(shared_lab, changes, words):
    with pytest.raises(LocalCloudError, match=words):
        request(shared_lab, **changes)


def test_at_its_end_the_node_goes_and_the_request_stays(lab):
    def read(version, kind):
        return lab.cloud.call("GET", f"/{version}/{LOCATION}/{kind}/flex")

    request(lab)
    wait_until(lambda: read("v2", "queuedResources")["state"]["state"] == "ACTIVE")
    assert "runDuration" not in read("v2", "queuedResources") and read("v2", "nodes")["schedulingConfig"] == {}
    ends = datetime.fromisoformat(read("v2alpha1", "nodes")["schedulingConfig"]["terminationTimestamp"])
    assert ends.timestamp() == pytest.approx(time.time() + 3600, abs=300)
    lab.cloud.steer("expire", name="flex")
    wait_until(lambda: read("v2", "queuedResources")["state"] == {"state": "SUSPENDED", "stateInitiator": "SERVICE"})
    assert lab.nodes() == []
