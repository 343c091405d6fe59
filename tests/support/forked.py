"""The command line, started quickly. BARE leaves out the part of `up` that installs, which makes no cloud call."""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

from provision.cli import main

BARE = [sys.executable, __file__]
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [f"provision.{name}" for name in ("cli.up", "cloud.compute", "cloud.tpu", "lifecycle.up", "spec.loading")]
    + ["ansible_runner", "jinja2", "unittest.mock", "provision.environments.conflicts"]
)


def bare_main():
    with mock.patch("provision.lifecycle.furnishing.Furnisher.furnish", return_value=None):
        main()


def _child(arguments, cwd, variables, folder, bare):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(variables)
    for descriptor, path in enumerate([os.devnull, f"{folder}/out", f"{folder}/err"]):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT), descriptor)
    sys.argv = ["tpuvm", *arguments]
    tempfile.tempdir = None
    bare_main() if bare else main()


def run_forked(arguments, cwd, variables, timeout, bare):
    """In a process of its own that has the imports done, which are most of a short command's time."""
    with tempfile.TemporaryDirectory() as folder:
        process = _FORKS.Process(target=_child, args=(arguments, cwd, variables, folder, bare))
        process.start()
        try:
            process.join(timeout)
        finally:
            process.kill()
        return process.exitcode, *(Path(folder, name).read_text(errors="replace") for name in ("out", "err"))


if __name__ == "__main__":
    bare_main()
