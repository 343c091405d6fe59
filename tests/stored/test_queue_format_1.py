"""A queue of format 1, copied in mid-run, opens whole in another place. The folder `queue-1` is never edited."""

import shutil
from pathlib import Path

from provision.scheduler.folder import QueueFolder
from provision.scheduler.job_list import JobList


def test_a_controller_can_take_it_over(tmp_path):
    folder = QueueFolder(shutil.copytree(Path(__file__).with_name("queue-1") / "sweep", tmp_path / "sweep"))
    status = folder.status()
    assert [(job.state, job.variables["SECONDS_TO_RUN"]) for job in status.jobs] == [
        ("succeeded", "0"),
        ("running", "600"),
        ("queued", "1"),
        ("cancelled", "2"),
    ]
    assert (status.budget, list(status.slices)) == (50, ["sweep-q0"])

    jobs = JobList(folder)
    assert jobs.running_on("sweep-q0") == status.jobs[1].id
    snapshot = jobs.snapshot(folder.leases()[0].submission)
    pinned = snapshot.pinned(snapshot.spec)
    assert (snapshot.job.argv, snapshot.job.retry.max_crashes) == (["bash", "job.sh"], 1)
    assert (pinned.spec.tier, pinned.deadlines.idle_timeout, pinned.lock.environment.name) == ("spot", 900, "base")
    assert (pinned.tree.root / "job.sh").is_file() and pinned.tree.root.is_relative_to(tmp_path)
