"""The command line, started quickly, and with shortcuts for tests that are not about Ansible.

BARE leaves out the part of `up` that installs, which makes no cloud call. QUICK calls our roles' modules straight over
SSH, which saves most of the time that an `up` takes, and leaves to Ansible whatever fails.
"""

import contextlib
import json
import multiprocessing
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

from provision.cli import main
from provision.resources import COLLECTION

BARE, QUICK = ([sys.executable, __file__, shortcut] for shortcut in ("bare", "quick"))
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        f"provision.{name}"
        for name in ("cli.up", "cloud.compute", "cloud.tpu_api.client", "operations.up.apply", "spec.load")
    ]
    + ["ansible_runner", "jinja2", "unittest.mock", "provision.environments.conflicts", "provision.doctor.fix"]
)
_ON_WORKER = """
import importlib, json, sys, types
sys.modules["ansible.module_utils.basic"] = types.SimpleNamespace(AnsibleModule=None)
sys.path.insert(0, sys.argv[1])
for name, function, params in json.load(sys.stdin):
    module = importlib.import_module(f"plugins.modules.{name}")
    getattr(module, function)(types.SimpleNamespace(params=params, check_mode=False))
"""


def _calls(variables):
    def of(role):
        return {key.partition("_")[2]: value for key, value in variables.items() if key.startswith(f"{role}_")}

    login = of("variables")
    calls = {
        "system": None,
        "variables": (
            "login_variables",
            "write_all",
            {**login, "variables": login["values"], "index": login["worker"]},
        ),
        "python": ("uv_python", "install", of("python")),
        "environment": ("locked_environment", "install", of("environment")),
        "setup": ("setup_command", "run_once", of("setup")),
    }
    return [calls[layer] for layer in variables["tpuvm_layers"] if calls[layer]]


def _without_ansible(applier, play):
    import yaml

    from provision.configure.ansible_events import Run

    defaults = yaml.safe_load((COLLECTION / "roles/python/defaults/main.yml").read_text())
    command = f"TPUVM_BARE=1 {shlex.join(['python3', '-c', _ON_WORKER, str(COLLECTION)])}"

    def fails(index):
        calls = json.dumps(_calls({**defaults, **play.shared, **play.workers[index]}))
        return subprocess.run(play.fleet.ssh(index, [], command), input=calls.encode(), capture_output=True).returncode

    return play.from_here() if any(play.fleet.each(fails, play.workers).values()) else Run(Path(os.devnull))


def _main(shortcut):
    with {
        "bare": mock.patch("provision.operations.up.install.Installer.install", return_value=None),
        "quick": mock.patch("provision.configure.apply.Applier._run_roles", _without_ansible),
    }.get(shortcut, contextlib.nullcontext()):
        main()


def _child(shortcut, arguments, cwd, variables, folder):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(variables)
    for descriptor, path in enumerate([os.devnull, f"{folder}/out", f"{folder}/err"]):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT), descriptor)
    sys.argv, tempfile.tempdir = ["tpuvm", *arguments], None
    _main(shortcut)


def run_forked(command, arguments, cwd, variables, timeout):
    """In a process of its own that has the imports done, which are most of a short command's time."""
    with tempfile.TemporaryDirectory() as folder:
        process = _FORKS.Process(target=_child, args=(command[-1], arguments, cwd, variables, folder))
        process.start()
        try:
            process.join(timeout)
        finally:
            process.kill()
        return process.exitcode, *(Path(folder, name).read_text(errors="replace") for name in ("out", "err"))


if __name__ == "__main__":
    _main(sys.argv.pop(1))
