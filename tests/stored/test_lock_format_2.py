"""A lock of format 2 stays fresh, and says what it said. The folder `2` is never edited."""

import shutil
from pathlib import Path


def test_it_opens_and_is_fresh(user):
    shutil.copytree(Path(__file__).with_name("2") / "project", user.project, dirs_exist_ok=True)
    checked = user("lock", "--check", "--json")
    assert checked.json["digest"].startswith("d3f33606288c8307") and "docopt 0.6.2 from source" in checked.err
