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


def read_until(stream, words):
    said = ""
    while words not in said:
        line = stream.readline()
        assert line, said
        said += line
    return said


@pytest.mark.parametrize(
    ("cause", "explanation"),
    [("preemption", "preempted"), ("the key alone", "preempted"), ("one worker's shutdown", "worker 1 dropped")],
)
def test_a_detached_and_an_attached_job_save_on_every_worker(lab, cause, explanation):
    outputs = lab.folder / "outputs"
    lab.configure(type="v4-16", spot=True, outputs=str(outputs))
    lab.write("saver.py", SAVER)
    lab.up()
    job = lab("run", "--detach", "--", "python saver.py; echo the shell went on").out.strip()
    attached_logs = [lab.folder / f"saved-{worker}" for worker in (0, 1)]
    said = ""
    with lab.start("run", "--", f"exec python saver.py > {lab.folder}/saved-$TPUVM_WORKER") as attached:
        wait_until(lambda: all(log.exists() and log.read_text() for log in attached_logs))
        wait_until(lambda: lab("logs").out.count("training") == 2)
        if cause == "one worker's shutdown":
            lab.cloud.steer("shutdown", name="lab", worker=1)
            # A silent spot worker may have been preempted, so `run` waits until the API says so or it is back.
            said = read_until(attached.stderr, "to see whether it is a preemption")
            lab.cloud.steer("reboot", name="lab", worker=1)
        else:
            lab.conditions(preemption_notice=600 if cause == "the key alone" else 0)
            lab.cloud.steer("preempt", name="lab")
        said += attached.communicate(timeout=120)[1]
    assert attached.returncode != 0 and explanation in said, said
    wait_until(lambda: all("saved" in log.read_text() for log in attached_logs))
    assert [log.read_text() for log in attached_logs] == ["training\nsaved after 1 SIGTERM\n"] * 2

    for worker in (0, 1):
        saved = outputs / f"tpuvm-logs/lab/{job}/worker-{worker}"
        wait_until(saved.with_suffix(".json").exists)
        assert saved.with_suffix(".log").read_text() == "training\nsaved after 1 SIGTERM\n"
        assert '"cause": "lost"' in saved.with_suffix(".json").read_text()
