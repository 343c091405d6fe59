"""Run a file of tests with a network, mounts and processes of its own."""

import os
import subprocess
import sys

from tests.support.lab import REPOSITORY


def run_isolated(name, **variables):
    isolated = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    tests = [sys.executable, "-m", "pytest", "-qx", "-p", "no:cacheprovider", REPOSITORY / "tests/system" / name]
    # A shell is the first process, since something has to reap orphans.
    command = [*isolated, "bash", "-c", '"$@"; exit', "bash", *tests]
    environment = {**os.environ, **{key: str(value) for key, value in variables.items()}}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
