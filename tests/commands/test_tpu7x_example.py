"""The JAX example trains on a TPU7x pod, with the newest JAX and through the whole of `up`."""

import re
import shutil

import pytest

from tests.support.compute_engine import ZONE
from tests.support.lab import REPOSITORY
from tests.support.pythons import search_path_with_only


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_the_jax_example_trains_on_16_devices(lab):
    lab.workers_get(UV_PYTHON_SEARCH_PATH=search_path_with_only("3.12", lab.folder / "python"))
    shutil.copytree(REPOSITORY / "examples/jax_training", lab.project, dirs_exist_ok=True)
    assert "summed across 16 CPU devices" in lab.up("--type", "tpu7x-16", "--env", "jax", "--zone", ZONE).out
    printed = lab("run", "--", "python", "train.py").out
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", printed)]
    assert "training on 16 cpu devices of 2 workers" in printed and losses[-1] < losses[0] / 10
    lab("down", "--yes")
    assert lab.leftovers() == []
