"""A job gets one SIGTERM and time to save, and a detached one's log reaches `outputs`."""

import pytest

from tests.support.lab import wait_until

pytestmark = pytest.mark.usefixtures("quick")

# Saving takes longer than the grace of a job that is cancelled.
SAVER = """
import os, signal, time
received = []
signal.signal(signal.SIGTERM, lambda *_: received.append(1))
print("training")
while not received:
    time.sleep(0.05)
time.sleep(6)
print("saved after", len(received), "SIGTERM")
"""


@pytest.mark.parametrize("cause", ["preemption", "the key alone", "one worker's shutdown"])
def test_every_worker_saves(lab, cause):
    outputs = lab.folder / "outputs"
    lab.configure(type="v4-16", spot=True, outputs=str(outputs))
    lab.write("saver.py", SAVER)
    lab.up()
    job = lab("run", "--detach", "--", "python saver.py; echo the shell went on").out.strip()
    wait_until(lambda: lab("logs").out.count("training") == 2)
    if cause == "one worker's shutdown":
        lab.cloud.steer("shutdown", name="lab", worker=1)
    else:
        lab.conditions(preemption_notice=600 if cause == "the key alone" else 0)
        lab.cloud.steer("preempt", name="lab")
    for worker in (0, 1):
        saved = outputs / f"tpuvm-logs/lab/{job}/worker-{worker}"
        wait_until(saved.with_suffix(".json").exists)
        assert saved.with_suffix(".log").read_text() == "training\nsaved after 1 SIGTERM\n"
        assert '"cause": "lost"' in saved.with_suffix(".json").read_text()


@pytest.mark.parametrize("cause", ["the key alone", "one worker's shutdown"])
def test_an_attached_job_saves_too(lab, cause):
    lab.configure(type="v4-16", spot=True)
    lab.write("saver.py", SAVER)
    lab.up()
    with lab.start("run", "--", f"exec python saver.py > {lab.folder}/saved-$TPUVM_WORKER") as process:
        logs = [lab.folder / f"saved-{worker}" for worker in (0, 1)]
        wait_until(lambda: all(log.exists() and log.read_text() for log in logs))
        if cause == "the key alone":
            lab.conditions(preemption_notice=600)
            lab.cloud.steer("preempt", name="lab")
        else:
            lab.cloud.steer("shutdown", name="lab", worker=1)
        said = process.communicate(timeout=120)[1]
    assert process.returncode != 0 and ("preempted" in said or "dropped" in said)
    wait_until(lambda: "saved" in logs[1].read_text())
    assert [log.read_text() for log in logs] == ["training\nsaved after 1 SIGTERM\n"] * 2
