"""The local cloud keeps to itself."""

import dataclasses
import stat
from pathlib import Path

import pytest

from provision.localcloud.control import LocalCloudError
from provision.localcloud.metadata import TOKEN_PREFIX
from tests.support.lab import PROJECT, is_running, wait_until


def test_it_wants_its_token_and_refuses_what_it_does_not_model(lab):
    assert stat.S_IMODE((lab.home / "local/address.json").stat().st_mode) == 0o600
    for token in ("guess", TOKEN_PREFIX, ""):
        with pytest.raises(LocalCloudError, match="invalid authentication"):
            dataclasses.replace(lab.cloud, token=token).steer("inspect")
    with pytest.raises(LocalCloudError, match="does not model"):
        lab.cloud.call("GET", f"/v2/projects/{PROJECT}/locations/us-central1-a/reservations")
    with pytest.raises(LocalCloudError, match="labels are invalid"):
        lab.foreign_node("dotted", labels={"python": "3.10"})


def test_workers_inherit_little_and_end_with_their_slice(bare):
    bare("local", "stop")
    bare.up("lab", "--type", "v3-8", env={"PRIVATE": "x", "UV_DEFAULT_INDEX": "http://127.0.0.1:9/simple"})
    variables = dict(line.split("=", 1) for line in bare("ssh", "lab", "--", "env").out.splitlines())
    assert "PRIVATE" not in variables and "CLOUDSDK_AUTH_ACCESS_TOKEN" not in variables
    assert variables["UV_DEFAULT_INDEX"].endswith("/simple") and variables["GCE_METADATA_HOST"].startswith("127.0.0.1:")
    bare("ssh", "lab", "--", "sudo -n true", code=1)
    pid = bare("ssh", "lab", "--", "setsid sleep 600 > /dev/null 2>&1 & echo $!").out.strip()
    assert is_running(pid)
    bare("local", "preempt", "lab")
    wait_until(lambda: not is_running(pid) and not Path(variables["HOME"]).exists())
