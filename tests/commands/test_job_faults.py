"""A job's ending is told truly, and the next job starts clean, whatever the last one and the machines do."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

from provision import api
from tests.support.lab import REPOSITORY, ZONE, is_running, wait_until

pytestmark = pytest.mark.usefixtures("quick")

JOB = """\
import json, os, pathlib, subprocess, sys, time, urllib.request
case, attempt, notes = sys.argv[1], os.environ["TPUVM_ATTEMPT"], pathlib.Path(os.environ["NOTES"])
alive = [file.name for file in notes.glob("*.pid") if os.path.exists(f"/proc/{file.read_text()}/cwd")]
print(json.dumps({"files": sorted(os.listdir()), "built": open("built").read(), "alive": alive}), flush=True)
pathlib.Path("checkpoint").write_text(case)
pathlib.Path("built").write_text("spoiled")
if case == "litters":
    child = subprocess.Popen(["setsid", "env", "-i", "sleep", "600"])
    (notes / "daemon.pid").write_text(str(child.pid))
elif case == "orphaned" and attempt == "0":
    (notes / "orphan.pid").write_text(str(os.getpid()))
    folder = pathlib.Path.home() / ".tpuvm/detached" / os.path.basename(os.environ["TPUVM_OUTPUTS"])
    while not any(b'"alive"' in file.read_bytes() for file in folder.glob("*log*") if file.is_file()):
        time.sleep(0.02)
    os.kill(os.getppid(), 9)
    time.sleep(600)
elif case == "polls" and attempt == "0":
    key = f"http://{os.environ['GCE_METADATA_HOST']}/computeMetadata/v1/instance/preempted"
    request = urllib.request.Request(key, headers={"Metadata-Flavor": "Google"})
    (notes / "polling").touch()
    while urllib.request.urlopen(request).read().strip() != b"TRUE":
        time.sleep(0.02)
elif case == "buggy":
    raise KeyError("warmup")
"""


@pytest.mark.timeout(600)
def test_each_queued_job_starts_clean_and_only_a_true_success_counts(lab, monkeypatch):
    notes, outputs = lab.folder / "notes", lab.folder / "outputs"
    notes.mkdir()
    outputs.mkdir()
    lab.configure(spot=True, outputs=str(outputs), setup="echo -n by setup > built")
    lab.write("job.py", JOB)
    sweep = [
        "--each",
        "CASE=litters,orphaned,buggy,polls",
        "--var",
        f"NOTES={notes}",
        "--",
        "python",
        "job.py",
        "{CASE}",
    ]
    litters, orphaned, buggy, polls = lab("submit", "--local", "--yes", *sweep).out.split()
    wait_until((notes / "polling").exists, seconds=100)
    lab.cloud.steer("preempt", name="lab-q0")
    rows = lab("queue", "--wait", "--json", code=1).json
    assert [(row["state"], row["attempts"], row["preempted"]) for row in rows] == [
        ("succeeded", 1, 0),
        ("succeeded", 2, 0),
        ("failed", 1, 0),
        ("succeeded", 2, 1),
    ]
    assert rows[2]["error_line"] == "KeyError: 'warmup'" and rows[2]["variables"] == {
        "NOTES": str(notes),
        "CASE": "buggy",
    }

    starts = [
        line
        for job in (litters, orphaned, buggy, polls)
        for line in lab("logs", job).out.splitlines()
        if "alive" in line
    ]
    assert len(starts) == 6 and len(set(starts)) == 1
    seen = json.loads(starts[0].removeprefix("[0] "))
    assert seen["built"] == "by setup" and seen["alive"] == [] and "checkpoint" not in seen["files"]
    assert (outputs / f"lab/{buggy}/tpuvm-files/worker-0/checkpoint").read_text() == "buggy"
    assert not any(is_running(int(file.read_text())) for file in notes.glob("*.pid"))

    listed = lab("jobs", env={"COLUMNS": "80"}).out
    assert (
        listed.count(polls) == 2 and "preempted 1 time" in listed and "KeyError: 'warmup'" in " ".join(listed.split())
    )
    assert all(len(line) <= 80 for line in listed.splitlines() if str(notes) not in line)
    # The command line and Python agree, with the queue's folder and with only the record.
    for name, value in lab.environment().items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(lab.project)
    for _ in range(2):
        expected = [(row["id"], row["state"], row["attempts"]) for row in rows]
        assert [(row["id"], row["state"], row["attempts"]) for row in lab("jobs", "--json").json] == expected
        assert [(job.id, job.state, job.attempts) for job in api.jobs("lab")] == expected
        assert [log.attempt for log in api.logs("lab", polls)] == [polls, f"{polls}-r1"]
        shutil.rmtree(lab.home / "queues", ignore_errors=True)


def test_a_success_that_nobody_saw_is_not_run_again_and_a_lost_job_is_no_success(lab):
    outputs, runs, go = lab.folder / "outputs", lab.folder / "runs", lab.folder / "go"
    outputs.mkdir()
    lab.configure(spot=True, outputs=str(outputs))
    lab.up()
    lost = lab("run", "--detach", "--var", "LR=3", "--", "kill -9 $PPID; exit 7").out.strip()
    assert lab("run", "--detach", "--var", "PATH=/data/a", "--", "ls -l").out
    job = lab(
        "run", "--recover", "--detach", "--", f"echo ran | tee -a {runs}; until [ -e {go} ]; do sleep 0.1; done"
    ).out.strip()
    os.kill(controller := int((lab.home / "slices/lab/watcher.pid").read_text()), signal.SIGKILL)
    wait_until(lambda: not is_running(controller))
    go.touch()
    wait_until(lambda: all((outputs / f"tpuvm-logs/lab/{one}/worker-0.json").exists() for one in (job, lost)))
    lab("local", "preempt", "lab")
    assert lab("run", "--recover").out == "[0] ran\n"
    assert runs.read_text() == "ran\n" and len(lab.creates()) == 1
    lab("down", "--yes")
    listed = lab("jobs", "--json").json
    assert [(row["state"], row["exit_code"]) for row in listed] == [("failed", 255), ("failed", 127), ("succeeded", 0)]
    assert listed[0]["variables"] == {"LR": "3"} and "ls: command not found" in listed[1]["error_line"]


def test_logs_takes_the_latest_job_wherever_it_ran_and_the_record_has_no_undeclared_secret(lab):
    outputs, token = lab.folder / "outputs", "ghp_" + "Zq3" * 12
    outputs.mkdir()
    lab.configure(spot=True, outputs=str(outputs), variables={"DB_PASS": "c0rrectH0rse"})
    lab.up()
    lab("run", "--detach", "--", "echo $DB_PASS")
    sweep = ["--each", f"HUB={token}", "--", "sh", "-c", "echo in the queue; false", "{HUB}"]
    queued = lab("submit", "--local", "--yes", *sweep).out.strip()
    assert f"`tpuvm logs {queued}` prints a log" in " ".join(lab("queue", "--wait", code=1).err.split())
    assert lab("logs").out == "[0] in the queue\n"
    lab("run", "--detach", "--", "echo on the slice again")
    assert lab("logs", "-f").out == "[0] on the slice again\n"
    lab("down", "--yes")
    assert lab("logs").out == "[0] on the slice again\n"

    recorded = "".join(path.read_text() for path in outputs.glob("tpuvm-[lqr]*/**/*.*"))
    assert "in the queue" in recorded and token not in recorded and "c0rrectH0rse" not in recorded


@pytest.mark.timeout(300)
def test_a_budget_holds_while_the_controller_sleeps(lab):
    lab.configure(type="v3-8", outputs="off")
    lab("submit", "--local", "--each", "N=1,2", "--parallel", "2", "--budget", "88", "--", "sleep 600")
    wait_until(lambda: [row["state"] for row in lab("queue", "--json").json] == ["running"] * 2, seconds=100)
    # Each slice was asked for with all of the budget, and has since been held to its half.
    slices = [lab("status", f"lab-q{number}", "--json").json for number in range(2)]
    assert all(one["deadlines"]["enforced"] for one in slices)
    assert 60 < sum(one["hourly_price"] * (one["deleted_at"] - time.time()) / 3600 for one in slices) < 90
    lab("down", "--yes")
    assert lab.leftovers() == []


@pytest.mark.timeout(300)
def test_a_full_disk_is_told_and_outlasted(lab):
    queues, go = lab.home / "queues", lab.folder / "go"
    queues.mkdir(parents=True)
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "none", queues], capture_output=True).returncode:
        pytest.skip("it takes root to mount a small disk")
    try:
        lab.configure(outputs="off")
        first, _ = lab(
            "submit", "--local", "--each", "N=1,2", "--", f"until [ -e {go} ]; do sleep 0.1; done; seq 5000"
        ).out.split()
        progress = queues / f"lab/jobs/{first}.json"
        wait_until(lambda: progress.exists() and json.loads(progress.read_text())["confirmed"], seconds=100)
        with pytest.raises(OSError, match="No space"):
            (queues / "filler").write_bytes(bytes(9 << 20))
        go.touch()
        wait_until(lambda: [row["state"] for row in lab("queue", "--json").json] == ["succeeded", "queued"])
        assert "disk is full" in lab("queue").err
        (queues / "filler").unlink()
        assert [row["attempts"] for row in lab("queue", "--wait", "--json").json] == [1, 1]
        assert len(lab("logs", first).out.splitlines()) == 5000
    finally:
        subprocess.run(["umount", "--lazy", queues])


def test_a_queue_goes_to_its_configs_project_and_says_why_it_waits(lab):
    lab("local", "capacity", ZONE, "none")
    lab.configure(project="first-project", zones=[ZONE], outputs="off")
    lab("submit", "--local", "--", "true")
    wait_until(lambda: f"{ZONE}: no capacity" in " ".join(lab("queue").err.split()))
    lab.configure(project="second-project", zones=[ZONE], outputs="off")
    assert "is running in the project first-project" in lab("submit", "--local", "--", "true", code=2).err
    lab("down", "--yes")
    assert [row["state"] for row in lab("queue", "--project", "first-project", "--json").json] == ["queued"]
    lab("down", "--project", "first-project", "--yes")
    assert lab.leftovers() == []


@pytest.mark.long
@pytest.mark.timeout(600)
def test_a_reinstall_during_a_replacement_fails_no_job(lab):
    installed, go = lab.folder / "installed", lab.folder / "go"
    for part in ("provision", "playbooks", "templates"):
        shutil.copytree(REPOSITORY / part, installed / part)
    lab.configure(spot=True, env="base", outputs="off")
    sweep = ["--local", "--each", "N=1,2", "--", f"touch {go}.ready; until [ -e {go} ]; do sleep 0.1; done"]
    submitting = subprocess.run(
        [sys.executable, "-m", "provision", "submit", *sweep],
        cwd=lab.project,
        env=lab.environment(PYTHONPATH=str(installed)),
        capture_output=True,
    )
    assert submitting.returncode == 0, submitting.stderr
    wait_until(go.with_suffix(".ready").exists)
    installed.rename(away := lab.folder / "away")
    lab.cloud.steer("preempt", name="lab-q0")
    wait_until(lambda: "as during a reinstall" in " ".join(lab("queue").err.split()))
    shutil.copytree(away, installed)
    go.touch()
    assert [row["attempts"] for row in lab("queue", "--wait", "--json").json] == [2, 1]
