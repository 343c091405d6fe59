"""Real gcloud against the local cloud's Compute Engine: the outside check on it, and on what tpuvm makes there."""

import json
import shlex
import shutil
import subprocess

import pytest

from tests.support.compute_engine import TPU7X, ZONE, Compute
from tests.support.lab import PROJECT, wait_until

pytestmark = pytest.mark.skipif(not shutil.which("gcloud"), reason="needs gcloud")
REGION = ZONE.rpartition("-")[0]
TPU_VM = (
    f"--machine-type={TPU7X} --maintenance-policy=TERMINATE "
    "--image-project=ubuntu-os-accelerator-images --image-family=ubuntu-accel-2404-amd64-tpu-tpu7x"
)


@pytest.fixture
def gcloud(lab):
    (home := lab.folder / "gcloud-home").mkdir()
    variables = lab.environment(
        **lab.cloud.settings(),
        HOME=str(home),
        CLOUDSDK_CONFIG=str(home / "config"),
        CLOUDSDK_CORE_DISABLE_PROMPTS="1",
        # Replies hold links to Google, as the real ones do. If gcloud followed one, it would get nowhere.
        https_proxy="http://127.0.0.1:9",
        HTTPS_PROXY="http://127.0.0.1:9",
    )

    def run(line, ok=True):
        command = ["gcloud", *shlex.split(line), "--format=json"]
        result = subprocess.run(command, env=variables, cwd=home, capture_output=True, text=True)
        assert (result.returncode == 0) == ok, result.stderr
        return json.loads(result.stdout or "null") if ok else result.stderr

    return run


def test_instances(lab, gcloud):
    spot = "--provisioning-model=SPOT --instance-termination-action=DELETE --max-run-duration=1h"
    gcloud(f"compute instances create one --zone={ZONE} {TPU_VM} {spot} --labels=team=lm")
    Compute(lab.cloud).make_instance("other", "e2-small")
    lab.conditions(page_size=1, empty_pages=True)
    listed = gcloud("compute instances list --filter=labels.team=lm")
    assert [(one["name"], one["status"]) for one in listed] == [("one", "RUNNING")]
    described = gcloud(f"compute instances describe one --zone={ZONE}")
    assert described["networkInterfaces"][0]["accessConfigs"][0]["natIP"].startswith("127.")
    gcloud(f"compute instances delete one other --zone={ZONE}")
    assert lab.leftovers() == []


@pytest.mark.long
def test_a_managed_group(lab, gcloud):
    if "alpha" not in gcloud("version"):
        pytest.skip("needs gcloud's alpha commands")
    in_region = f"projects/{PROJECT}/regions/{REGION}"
    gcloud(f"compute instance-templates create pod --instance-template-region={REGION} {TPU_VM}")
    gcloud(
        f"compute resource-policies create workload-policy pod --region={REGION} "
        "--type=HIGH_THROUGHPUT --accelerator-topology=2x2x2"
    )
    gcloud(
        f"alpha compute instance-groups managed create pod --zone={ZONE} --size=2 --target-size-policy-mode=bulk "
        f"--template={in_region}/instanceTemplates/pod --workload-policy={in_region}/resourcePolicies/pod "
        "--default-action-on-vm-failure=do-nothing"
    )
    wait_until(lambda: Compute(lab.cloud).slice_state("pod") == "ACTIVE")
    assert [(one["name"], one["size"]) for one in gcloud("compute instance-groups managed list")] == [("pod", "2")]
    assert gcloud(f"compute instance-groups managed describe pod --zone={ZONE}")["status"]["isStable"]
    gcloud(f"compute instance-groups managed delete pod --zone={ZONE}")
    assert lab.leftovers() == ["pod", "pod"], "its template and its policy stay"


def test_gcloud_sees_what_tpuvm_makes(bare, gcloud):
    bare.up("one", "--type", "tpu7x-8", "--zone", ZONE)
    bare.up("pod", "--type", "tpu7x-16", "--zone", ZONE)
    (group,) = gcloud("compute instance-groups managed list")
    assert (group["name"], group["size"]) == ("pod", "2")
    assert group["status"]["appliedAcceleratorTopologies"] == [{"acceleratorTopology": "2x2x2", "state": "ACTIVE"}]
    instances = gcloud("compute instances list --filter=labels.managed-by=tpuvm")
    assert [(one["machineType"].rpartition("/")[2], one["status"]) for one in instances] == [(TPU7X, "RUNNING")] * 3
