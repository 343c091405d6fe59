"""sudo, apt and the dpkg lock, with real sshd in a Debian root inside namespaces of their own."""

import os
import shutil
import subprocess

import pytest

from tests.support.isolation import run_isolated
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


@pytest.mark.usefixtures("quick")
def test_a_worker_with_admin_rights(lab, scratch):
    """The namespace has no package index, so the environment goes in as an image."""
    lab.configure(image_store=str(scratch / "images"))
    lab.up()
    subprocess.run(["cp", "-a", debian_root(), scratch / "root"], check=True)
    run_isolated("inside.py", STAGE=scratch)
