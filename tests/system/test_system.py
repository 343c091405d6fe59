"""sudo, apt and the dpkg lock, with real sshd in a Debian root inside namespaces of their own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.lab import REPOSITORY

pytestmark = [
    pytest.mark.skipif(os.geteuid() != 0, reason="the system tests need root"),
    pytest.mark.skipif(not (shutil.which("debootstrap") and shutil.which("ip")), reason="needs debootstrap and ip"),
    pytest.mark.timeout(900),
]


def debian_root():
    root = REPOSITORY / ".cache/debian-root"
    if not root.exists():
        shutil.rmtree(draft := root.with_name("debian-draft"), ignore_errors=True)
        draft.parent.mkdir(exist_ok=True)
        command = ["debootstrap", "--variant=minbase", "--include=openssh-server,sudo,python3", "bookworm", draft]
        subprocess.run(["unshare", "--mount", *command], check=True, capture_output=True)
        draft.rename(root)
    return root


def test_a_worker_with_admin_rights(lab, scratch):
    """The namespace has no package index, so the environment goes in as an image."""
    lab.configure(image_store=str(scratch / "images"))
    lab.up()
    subprocess.run(["cp", "-a", debian_root(), scratch / "root"], check=True)
    isolated = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    inner = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "-x",
        "-p",
        "no:cacheprovider",
        Path(__file__).with_name("inside.py"),
    ]
    result = subprocess.run(
        [*isolated, *inner], env={**os.environ, "STAGE": str(scratch)}, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
