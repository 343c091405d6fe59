"""The command line, without the part of `up` that installs things. That part makes no change in the cloud."""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

from provision.cli import main

COMMAND = [sys.executable, __file__]
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [f"provision.{name}" for name in ("cli.up", "cloud.compute", "cloud.tpu", "lifecycle.up", "spec.loading")]
    + ["jinja2", "unittest.mock", "provision.environments.conflicts"]
)


def bare_main():
    with mock.patch("provision.lifecycle.furnishing.Furnisher.furnish", return_value=None):
        main()


def _child(arguments, cwd, variables, folder):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(variables)
    for descriptor, path in enumerate([os.devnull, f"{folder}/out", f"{folder}/err"]):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT), descriptor)
    sys.argv = ["tpuvm", *arguments]
    bare_main()


def run_forked(arguments, cwd, variables, timeout):
    """In a process of its own that has the imports done, which are most of a short command's time."""
    with tempfile.TemporaryDirectory() as folder:
        process = _FORKS.Process(target=_child, args=(arguments, cwd, variables, folder))
        process.start()
        try:
            process.join(timeout)
        finally:
            process.kill()
        return process.exitcode, Path(folder, "out").read_text(), Path(folder, "err").read_text()


if __name__ == "__main__":
    bare_main()
