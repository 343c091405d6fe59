"""Someone who is not root and has no checkout, with tpuvm installed in a virtual environment of their own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import uv

from tests.support.lab import REPOSITORY

NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"] if os.geteuid() == 0 else []


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def readable_python(version):
    name = f"python{version}"
    for candidate in filter(None, (f"/usr/bin/{name}", f"/opt/{name}/bin/{name}", shutil.which(name))):
        if subprocess.run([*NOBODY, "sh", "-c", '"$0" -c pass', candidate], capture_output=True).returncode == 0:
            return candidate
    pytest.skip(f"needs a Python {version} that any user can read, such as one in /opt/{name}")


def build_wheel(folder):
    """uv builds the sdist, and then the wheel from that."""
    run(uv.find_uv_bin(), "build", "--quiet", "--python", sys.executable, "--out-dir", folder, REPOSITORY)
    return next(Path(folder).glob("*.whl"))


def install(folder, version, *what):
    program = uv.find_uv_bin()
    run(program, "venv", "--quiet", "--python", readable_python(version), folder)
    run(program, "pip", "install", "--quiet", "--link-mode=copy", "--python", folder, *what)
    return folder / "bin/tpuvm"


def hand_over(*folders):
    for folder in folders:
        folder.mkdir(exist_ok=True)
        if NOBODY:
            run("chown", "-R", "65534:65534", folder)
