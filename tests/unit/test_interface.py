"""What was released stays, and what is added is added on purpose."""

import subprocess
import sys

from tests.support.lab import REPOSITORY


def test_the_public_interface_only_grows():
    released = set((REPOSITORY / "tests/interface.txt").read_text().splitlines())
    offered = set(
        subprocess.check_output([sys.executable, REPOSITORY / "scripts/interface.py"], text=True).splitlines()
    )
    assert released - offered == set(), "programs rely on these"
    assert offered - released == set(), "document these, and add them to tests/interface.txt"
