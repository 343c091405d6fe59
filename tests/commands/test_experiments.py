"""An experiment from its sweep to its reproduction, on the example that docs/guides/experiments.md follows."""

import json
import shlex
import shutil
import subprocess

import pytest

import provision
from provision.storage.folder import FolderStore
from tests.commands.test_controller import SLOW, fresh_laptop, lose_laptop
from tests.commands.test_open import Opened
from tests.support.folder_pod import contents
from tests.support.lab import REPOSITORY, ZONE, git, wait_until
from tests.support.receiver import receiving

OUTPUTS = "gs://results/runs"
TRAIN = ["python", "train.py", "--optimizer", "{OPTIMIZER}", "--steps", "200", "--every", "100"]
SAVED = '            print(f"saved step {step}")\n'
WRITES_A_SCALAR = """
import os
from tensorboard.summary import Writer
writer = Writer(os.environ["TPUVM_OUTPUTS"] + "/tb")
writer.add_scalar("loss", 0.5, step=1)
writer.close()
"""


def edit(lab, old, new):
    text = (lab.project / "train.py").read_text()
    assert old in text
    lab.write("train.py", text.replace(old, new))


def loss_of(user, name, job):
    user("pull", name, "--job", job, "--path", "result.json", "--outputs", OUTPUTS, job)
    return json.loads((user.project / job / "result.json").read_text())["loss"]


@pytest.mark.timeout(1200)
def test_a_sweep_is_retried_evaluated_and_reproduced_without_its_repository(quick):
    lab, hold = quick, quick.folder / "hold"
    lab.cloud.steer("bucket", name="results", location="europe-west4")
    shutil.copytree(REPOSITORY / "examples/experiment", lab.project, dirs_exist_ok=True)
    git(lab.project, "add", ".")
    git(lab.project, "commit", "-m", "Start")
    # None of these edits is committed: one changes the loss, one is a bug, and one gives the test time to preempt.
    edit(lab, "DEGREE, BATCH = 5, 32", "DEGREE, BATCH = 4, 16")
    edit(lab, '"momentum": 0.9', '"mometum": 0.9')
    edit(
        lab, SAVED, f"{SAVED}            while os.path.exists({str(hold)!r}) and not momentum: os.system('sleep 0.1')\n"
    )
    hold.touch()

    with receiving() as receiver:
        lab.variables.update(TPUVM_NOTIFY="WEBHOOK_URL", WEBHOOK_URL=receiver.url, TPUVM_ZONE=ZONE)
        where = ["--local", "--yes", "--outputs", OUTPUTS, "--controller", "cloud"]
        buggy, preempted = lab("submit", *where, "--each", "OPTIMIZER=momentum,sgd", "--", *TRAIN).out.split()
        after = ["--after", buggy, "--after", preempted]
        (evaluation,) = lab("submit", *where, *after, "--", "python", "evaluate.py").out.split()
        wait_until(lambda: "job-failed" in receiver.events(), SLOW)
        told = receiver.bodies[receiver.events().index("job-failed")]
        assert [(job["id"], job["variables"]) for job in told["jobs"]] == [(buggy, {"OPTIMIZER": "momentum"})]

        wait_until(lambda: "saved step 100" in lab("logs", preempted).out, SLOW)
        edit(lab, "mometum", "momentum")
        assert lab("retry", "--failed", "--yes").out.split() == [buggy, evaluation]
        lab("local", "preempt", "experiment-q0")
        wait_until(lambda: "starting after step 100" in lab("logs", preempted).out, SLOW)
        hold.unlink()
        jobs = lab("queue", "--wait", "--json", timeout=SLOW).json
        assert {job["id"]: (job["attempts"], job["preempted"]) for job in jobs} == {
            buggy: (2, 0),
            preempted: (2, 1),
            evaluation: (1, 0),
        }
        assert "the best of 2 is momentum" in lab("logs", evaluation).out
        wait_until(lambda: "queue-finished" in receiver.events())

    lose_laptop(lab)
    other, march = fresh_laptop(lab, "other"), lab.folder / "march"
    loss = loss_of(other, "experiment", preempted)
    program, verb, name, *rest = shlex.split(
        other("reproduce", "experiment", preempted[-4:], march, "--outputs", OUTPUTS).out
    )
    assert program == "tpuvm" and "mometum" in (march / "train.py").read_text()
    (again,) = other(verb, name, *rest).out.split()
    (job,) = other("queue", name, "--wait", "--json", timeout=SLOW).json
    assert job["outputs"] == f"{OUTPUTS}/{name}/{again}" and "starting after step 0" in other("logs", name, again).out
    assert loss_of(other, name, again) == loss
    wait_until(lambda: not lab.leftovers(), SLOW)


@pytest.mark.long
@pytest.mark.timeout(900)
def test_jobs_from_run_are_reproduced_and_no_code_goes_to_a_public_bucket(quick):
    lab = quick
    lab.cloud.steer("bucket", name="results", location="europe-west4")
    lab.variables["WANDB"] = "hunter2-hunter2"
    lab.configure(outputs=OUTPUTS, secrets=["WANDB"])
    lab.write("job.sh", 'echo "$1 $A hunter2-hunter2" | md5sum')
    lab.up("--yes", "--var", "A=from up")

    def run(*flags):
        job = lab("run", "--detach", *flags, "--", "sh", "job.sh", "hunter2-hunter2").out.strip()
        wait_until(lambda: lab("jobs", "--json").json[-1]["state"] == "succeeded")
        return job

    jobs = [run(), run("--recover")]
    lab.write("job.sh", "edited")
    for job in jobs:
        line = lab("reproduce", job, lab.folder / job).out
        assert "hunter2" not in line
        script = f'tpuvm() {{ {shlex.join(lab.command)} "$@"; }}; {line}'
        subprocess.run(["bash", "-c", script], cwd=lab.folder, env=lab.environment(), check=True)
        lab("queue", line.split()[2], "--wait")
        assert lab("logs", line.split()[2]).out == lab("logs", job).out

    def kept():
        return lab.cloud.call("GET", "/storage/v1/b/results/o?prefix=runs/tpuvm-code/")["items"]

    before, policy = kept(), lab.cloud.call("GET", "/storage/v1/b/results/iam")
    policy["bindings"].append({"role": "roles/storage.objectViewer", "members": ["allUsers"]})
    lab.cloud.call("PUT", "/storage/v1/b/results/iam", policy)
    lab.write("job.sh", "true")
    assert "public bucket" in lab("reproduce", run(), lab.folder / "public", code=1).err and kept() == before


@pytest.mark.long
@pytest.mark.timeout(600)
def test_a_folder_that_only_workers_have_is_read_through_one(quick, monkeypatch):
    lab, outputs = quick, quick.folder / "shared"
    lab.configure(outputs=str(outputs))
    lab.write("job.sh", 'mkdir "$TPUVM_OUTPUTS/logs"; echo 0.5 > "$TPUVM_OUTPUTS/logs/loss"')
    lab.up()
    job = lab("run", "--detach", "--", "sh", "job.sh").out.strip()
    wait_until(lambda: lab("jobs", "--json").json[0]["state"] == "succeeded")
    for name, value in lab.variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(lab.project)
    # Local workers share this machine's disk, so this process is made to look elsewhere for the folder.
    elsewhere = FolderStore(lab.folder / "not mounted")
    elsewhere.location = str(outputs)
    monkeypatch.setattr("provision.storage.open.FolderStore", lambda *arguments: elsewhere)

    provision.pull_job("lab", job, lab.folder / "results")
    assert contents(lab.folder / "results") == {"logs": None, "logs/loss": b"0.5\n"}
    restored = provision.reproduce("lab", job, lab.folder / "again")
    assert (restored.folder / "job.sh").read_text() == (lab.project / "job.sh").read_text()

    lab.write("job.sh", f"echo old >> {lab.folder}/ran; false")
    failed = lab("submit", "--yes", "--", "sh", "job.sh").out.strip()
    lab("queue", "--wait", code=1)
    lab.write("job.sh", f"echo new >> {lab.folder}/ran")
    provision.retry("lab", failed, same_code=True, yes=True)
    lab("queue", "--wait", code=1)
    assert (lab.folder / "ran").read_text().split() == ["old", "old"]
    lab("down", "--yes")
    with pytest.raises(provision.BadInput, match="is not a folder on this machine"):
        provision.pull_job("lab", job, lab.folder / "results")


@pytest.mark.long
@pytest.mark.timeout(900)
def test_tensorboard_labels_a_sweeps_runs_by_their_variables(quick):
    lab = quick
    lab.configure(outputs=str(lab.folder / "shared"), requirements=["tensorboard"])
    lab.write("job.py", WRITES_A_SCALAR)
    ids = lab("submit", "--local", "--yes", "--each", "MESH=[1,4],[2,2]", "--", "python", "job.py").out.split()
    lab("queue", "--wait")
    lab.up("--yes")
    opened, labels = Opened(lab, "tensorboard"), [f"MESH=[1_4] {ids[0][-4:]}/tb", f"MESH=[2_2] {ids[1][-4:]}/tb"]
    wait_until(lambda: sorted(opened.get("/data/runs").json()) == labels)
    opened.close()
