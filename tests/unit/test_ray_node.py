"""The script that starts Ray on a worker, with a stand-in for Ray."""

import os
import subprocess

import pytest

from provision.resources import render

RAY = """#!/bin/sh
echo "$@" >> "$CALLS"
[ "$(wc -l < "$CALLS")" -gt "$FAILURES" ] || exit 7
"""


def start_node(tmp_path, *, worker=0, failures=0, type="v4-16"):
    """The exit code, and each call of Ray."""
    (tmp_path / "ray").write_text(RAY)
    (tmp_path / "ray").chmod(0o755)
    script = render(
        "ray_node.sh.j2",
        has_head=True,
        head="127.0.0.2",
        slices="lab",
        workers=2,
        chips=4,
        type=type,
        generation=type.partition("-")[0].upper(),
        topology="2x2x2",
        port=6379,
        dashboard_port=None,
    )
    variables = {
        "PATH": f"{tmp_path}:{os.defpath}",
        "CALLS": str(tmp_path / "calls"),
        "FAILURES": str(failures),
        "TPUVM_SLICE": "0",
        "TPUVM_WORKER": str(worker),
        "TPUVM_WORKER_ADDRESSES": "127.0.0.2,127.0.0.3",
    }
    code = subprocess.run(["bash", "--norc", "-c", script], env=variables).returncode
    return code, (tmp_path / "calls").read_text().splitlines()


@pytest.mark.parametrize(("worker", "role"), [(0, "--head --port 6379"), (1, "--address 127.0.0.2:6379")])
@pytest.mark.parametrize(("failures", "attempts", "code"), [(0, 1, 0), (2, 3, 0), (9, 3, 7)])
def test_a_node_that_fails_to_start_is_retried_twice(tmp_path, worker, role, failures, attempts, code):
    returned, calls = start_node(tmp_path, worker=worker, failures=failures)
    assert (returned, len(calls)) == (code, attempts)
    assert all(role in call for call in calls)
    assert ('"TPU-v4-16-head": 1' in calls[0]) == (worker == 0)


def test_tpu7x_has_the_resource_names_that_ray_gives_it(tmp_path):
    _, (call,) = start_node(tmp_path, type="tpu7x-16")
    assert '"TPU-v7x-16-head": 1' in call and '"accelerator_type:TPU-V7X": 1' in call
