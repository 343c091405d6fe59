"""Under the local cloud's harsh mode, `up`, a preemption, recovery and `down` still end with the job done."""

import contextlib
import os

import pytest

from provision.localcloud.control import LocalCloudError
from tests.support.lab import wait_until

pytestmark = pytest.mark.usefixtures("quick")

FIRST, _, LAST = os.environ.get("HARSH_SEEDS", "8-9").partition("-")
SEEDS = range(int(FIRST), int(LAST or FIRST) + 1)


def preempt(lab):
    with contextlib.suppress(LocalCloudError):  # It is refused while an operation runs.
        return lab.cloud.steer("preempt", name="lab") == {}


@pytest.mark.parametrize("seed", SEEDS)
def test_the_job_is_done_and_nothing_is_left(lab, seed):
    lab.network()
    lab.configure(
        type="v4-16" if seed % 5 == 0 else "v3-8",
        queued=seed % 2 == 0,
        spot=True,
        network="closed",
        zones=["us-central1-a", "europe-west4-a"],
        max_lifetime="2h" if seed % 3 == 0 else "off",
    )
    assert f"seed {seed}" in lab("local", "start", "--harsh", seed).out
    lab.up()
    log = lab.folder / "attempts"
    log.touch()
    note = f'[ $TPUVM_WORKER != 0 ] || echo "$1" >> {log}'
    job = f"note() {{ {note}; }}; note started; [ $TPUVM_ATTEMPT != 0 ] || sleep 600; note done"
    watcher = lab.background("run", "--recover", "--", job)
    try:
        wait_until(lambda: log.read_text() or watcher.poll() is not None, seconds=200)
        wait_until(lambda: preempt(lab))
        err = watcher.communicate(timeout=300)[1]
    finally:
        watcher.kill()
    assert watcher.returncode == 0, err
    assert log.read_text().split() == ["started", "started", "done"], err
    assert len(lab.nodes()) == 1
    lab("down", "--yes")
    assert lab.leftovers() == []
    assert any(call.get("fault") for call in lab.inspect()["calls"])
