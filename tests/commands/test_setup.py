"""`setup` after an `up` that was interrupted."""

import re

from tests.support.lab import is_running, wait_until


def test_a_changed_setup_ends_the_one_that_an_interrupted_up_left(quick):
    quick.configure(setup="sleep 900 & echo $! > ~/old; wait")
    process = quick.background("up", "--local")
    wait_until(lambda: quick.inspect()["workers"].get("lab"))
    old = quick.worker_home() / "old"
    wait_until(lambda: old.exists() and old.read_text())
    process.kill()
    process.communicate()
    quick.configure(setup="echo fixed > ~/new")
    said = quick.up(timeout=200).err
    assert re.search(r"still at work on worker 0 \(process \d+", said)
    assert old.with_name("new").read_text() == "fixed\n" and not is_running(int(old.read_text()))
