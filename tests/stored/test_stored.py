"""What a release stored still opens. Each numbered folder is in its release's formats, and is never edited.

It is from a real run, with the paths moved to /home/ada, a lifetime of a century, and the startup script cut to its
settings. The image was packed anew with one module and no packages, to keep it small.
"""

import hashlib
import json
import shutil
from pathlib import Path

import pytest

from provision.jobcontrol.recovery.record import Step
from provision.jobcontrol.store import JobStore

STORED = Path(__file__).with_name("1")
ZONE = "us-central2-b"


@pytest.fixture
def ada(quick):
    lab = quick
    places = {"/home/ada/lm": lab.project, "/home/ada/store": lab.folder / "store"}
    shutil.copytree(STORED / "store", lab.folder / "store")
    for part, folder in (("project", lab.project), ("laptop", lab.home)):
        for path in filter(Path.is_file, (STORED / part).rglob("*")):
            text = path.read_text()
            for old, new in places.items():
                text = text.replace(old, str(new))
            lab.write(folder / path.relative_to(STORED / part), text)
    named = hashlib.sha256(bytes((lab.project / "tpuvm.yaml").resolve())).hexdigest()[:32]
    lab.write(lab.home / f"trusted/{named}.json", (STORED / "consent.json").read_text())
    lab.write(".env", "WANDB_API_KEY=key")
    return lab


def test_the_config_the_lock_and_a_job_under_recovery(ada, monkeypatch):
    assert ada("lock", "--check", "--json").json["digest"].startswith("836ec9a485dd0397")
    monkeypatch.setenv("TPUVM_HOME", str(ada.home))
    job = JobStore.of_slice("lm").load()
    assert (job.spec.argv, job.retry.max_crashes, job.step) == (["sleep", "600"], 2, Step.FOLLOW)
    pinned = job.pinned
    assert (pinned.spec.type, len(pinned.lock.packages), pinned.deadlines.idle_timeout) == ("v4-16", 3, 7200)
    assert "train.py" in pinned.tree.files


def test_a_slice_its_rules_its_workers_and_an_image(ada):
    cloud = json.loads((STORED / "cloud.json").read_text())
    ada.foreign_node("lm", ZONE, **cloud["node"])
    for rule in cloud["rules"]:
        ada.add_rule(network="default", **rule)
    found = ada("status", "--json").json
    assert (found["local"], found["managed"], found["owner"], found["idle_timeout"]) == (True, True, "ada", 7200)

    made = ada("up", "--image", "ready", "--json").json
    assert [
        change for change in made["changes"] if change.startswith(("adopt", "tag", "have")) or "rule" in change
    ] == []
    assert ada.sh("echo $TEAM; python -c 'import by_hand; print(by_hand.WORDS)'") == ["speech\npacked in format 1"] * 2

    for index in range(2):
        shutil.copytree(STORED / "worker", ada.worker_home(index, "lm") / ".tpuvm", dirs_exist_ok=True)
    (job,) = ada("jobs", "--json").json
    assert (job["state"], job["exit_code"], ada("logs", "--worker", "0").out) == ("failed", 3, "[0] kept\n")
    ada.project.rename(moved := ada.folder / "lm")
    ada.project = moved
    assert ada("sync", "--yes", "--json").json["deleted"] == 2, "train.py and .gitignore, which that release had sent"
    assert ada("sync", "--revoke", "--json").json["revoked"] == [0, 1]

    ada("down", "--yes")
    assert ada.leftovers() == []
