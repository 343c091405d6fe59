"""The examples that need a large framework, and the problems that only real torch can show."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from tests.support.lab import REPOSITORY, Lab

pytestmark = [pytest.mark.frameworks, pytest.mark.timeout(3600)]


@pytest.fixture
def lab(scratch):
    lab = Lab(scratch, scratch / "cache")
    yield lab
    lab.close()


def train(lab, example, *flags):
    shutil.copytree(REPOSITORY / "examples" / example, lab.project, dirs_exist_ok=True)
    shutil.copy(Path(__file__).with_name("confined.sh"), lab.project)
    lab.up(*flags, timeout=3000)
    printed = lab("run", "--", "bash", "confined.sh", "python", "train.py").out
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", printed)]
    assert losses[-1] < losses[0] / 10
    return printed


@pytest.mark.parametrize(("size", "name"), [("v3-8", "local"), ("v4-16", "tf-example")])
def test_the_tensorflow_example(lab, size, name):
    assert f"replicas of {name}" in train(lab, "tensorflow_training", "--type", size)


def test_the_torch_example_and_a_mismatched_torch(lab):
    train(lab, "torch_xla_training")
    assert lab("doctor", "--json").json["findings"] == []
    lab.sh("uv pip install --quiet --no-deps torch==2.8.0", timeout=3000)
    assert "[torch-abi-mismatch]" in lab("run", "--", "python", "train.py", code=1).err
    found = {one["id"]: one["message"] for one in lab("doctor", "--json", code=1).json["findings"]}
    assert "torch is 2.8.0 and torch_xla 2.9.0" in found["torch-abi-mismatch"]
    assert "undefined symbol" in found["torch-abi-mismatch"]
    assert lab("doctor", "--fix", "--json", timeout=3000).json["findings"] == []


def test_the_torch_tpu_example_finds_its_pod_by_the_launch_variables(lab):
    """torchrun asks DNS for its peers' names, so both workers' processes run in one namespace with only loopback."""
    shutil.copytree(REPOSITORY / "examples/torch_tpu_training", lab.project, dirs_exist_ok=True)
    assert "TorchTPU 0.2.0" in lab.up("--type", "tpu7x-16", timeout=3000).out
    assert lab("doctor", "--json").json["findings"] == []
    places = lab.sh("env | grep ^PET_ | xargs")
    launches = "".join(f"env {place} torchrun --nproc-per-node 2 train.py & " for place in places)
    script = f"ip link set lo up; {launches} wait -n && wait -n"
    confined = f"PATH=$PATH:/usr/sbin:/sbin unshare --map-root-user --net bash -c {shlex.quote(script)}"
    printed = lab("run", "--worker", "0", "--", confined).out
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", printed)]
    assert "training on 4 CPU devices" in printed and losses[-1] < losses[0] / 10


def test_the_newest_jax_sums_across_a_local_pod(lab):
    assert "summed across 8 CPU devices" in lab.up("--type", "v4-16", "--env", "jax").out
