"""`up` and `down` from end to end."""

import signal

import pytest

from tests.support.lab import git, wait_until


def test_second_up_changes_nothing_and_down_leaves_nothing(lab):
    lab.write("train.py", "print('trained')\n")
    first = lab.up("lab", "--type", "V3-8", "--json").json
    assert first["changes"][:2] == ["write tpuvm.lock", "create lab (v3-8, on-demand) in us-central1-a"]
    assert (first["state"], first["env"], first["runtime_version"]) == ("READY", "base", "tpu-ubuntu2204-base")
    assert first["check"]["ok"] and [worker["index"] for worker in first["workers"]] == [0]
    assert lab.nodes()[0]["labels"] == {"managed-by": "tpuvm", "tpuvm-owner": "ada"}

    logs = sorted((lab.home / "slices/lab/logs").iterdir())
    mutations, logins = lab.mutations(), lab.inspect()["workers"]["lab"][0]["logins"]
    assert lab("up", "lab", "--json").json["changes"] == []
    assert lab("up", "lab", "--dry-run", "--json").json["changes"] == []
    assert "is ready. No changes." in lab("up", "lab").out
    assert lab("run", "lab", "--", "python", "train.py").out == "[0] trained\n"
    assert lab.mutations() == mutations
    assert sorted((lab.home / "slices/lab/logs").iterdir()) == logs, "Ansible ran again"
    assert lab.inspect()["workers"]["lab"][0]["logins"] == logins == 1, "the connection was not reused"

    assert "--yes" in lab("down", "lab", code=2).err
    assert len(lab.nodes()) == 1
    lab.conditions(pace=1)
    assert "'lab' (local) is gone" in lab("down", "lab", "--yes").out
    assert lab.leftovers() == []
    assert "nothing to delete" in lab("down", "lab", "--yes").out


def test_dry_run_plans_everything_and_changes_nothing(lab):
    lab.network()
    lab.configure(type="v3-32", env="tf-2.x", network="closed", secrets=["TOKEN"], variables={"A": "1"})
    plan = lab.up("--dry-run", "--json", env={"TOKEN": "hush-hush"}).json
    assert (plan["env"], plan["runtime_version"]) == ("tf-2.18", "tpu-vm-tf-2.18.0-pod-pjrt")
    assert sum("firewall rule" in change for change in plan["changes"]) == 2
    assert "install tf-2.18 on workers 0-3" in plan["changes"]
    assert {"TPU_NAME": "lab", "TPU_LOAD_LIBRARY": "0", "A": "1", "TOKEN": "<hidden>"}.items() <= plan[
        "variables"
    ].items()

    host = lab.up("--type", "v3-8", "--dry-run", "--json", env={"TOKEN": "hush-hush"}).json["variables"]
    assert (host["TPU_NAME"], host["NEXT_PLUGGABLE_DEVICE_USE_C_API"]) == ("local", "true")
    assert host["TF_PLUGGABLE_DEVICE_LIBRARY_PATH"].endswith("/libtpu/libtpu.so")
    assert not {"TPU_LOAD_LIBRARY", "TPU_SKIP_MDS_QUERY", "JAX_PLATFORMS"} & set(host)
    assert lab.mutations() == [] and not (lab.project / "tpuvm.lock").exists()


AWKWARD_TEXT = {
    "A": "{{ 7 * 7 }} $(echo no) `no` 'x' \"y\" \\n\nsecond é",
    "B": "3.10",
    "C": "no",
    "D": "",
    "E": "[1, 2]",
}
SETUP = """echo ran >> "$HOME/count"
echo '{{ 7 * 7 }} {% raw %}' > ~/made
echo "token $TOKEN"
if [ "$TPUVM_WORKER" = 1 ]; then cat ready; fi"""


@pytest.mark.parametrize("ansible_from", ["laptop", "worker"])
def test_a_failed_setup_is_resumed_and_text_stays_text_through_ansible(lab, ansible_from):
    variables = {**AWKWARD_TEXT, "PJRT_DEVICE": "TPU"}
    lab.configure(type="v4-16", setup=SETUP, secrets=["TOKEN"], variables=variables, ansible_from=ansible_from)
    lab.variables["TOKEN"] = "hush-hush-hush"
    failure = lab.up("-v", "--yes", code=1).err
    summary = failure[failure.index("Error:") :]
    assert 'worker 1: "Run the setup command" failed' in summary and "cat: ready: No such file" in summary
    assert "The log is" in summary and "billed" in summary and "tpuvm down lab" in summary and "fatal:" not in summary
    assert "hush" not in failure + "".join(log.read_text() for log in (lab.home / "slices/lab/logs").iterdir())

    lab.write("ready", "")
    assert lab("up", "--json").json["changes"] == ["sync code to workers 0-1", "run setup on worker 1"]
    assert lab.sh("wc -l < ~/count") == ["1", "2"]

    printed = lab("run", "--json", "--", "printenv", "--null", *variables).json[0]["stdout"]
    assert printed.split("\0")[:-1] == [*AWKWARD_TEXT.values(), "CPU"]
    assert set(lab.sh("cat ~/made")) == {"{{ 7 * 7 }} {% raw %}"}


def test_repos_and_playbooks(lab, scratch):
    (origin := scratch / "lib.git").mkdir()
    git(origin, "init", "-q", "-b", "main")
    git(origin, "commit", "-q", "--allow-empty", "-m", "one")
    lab.write(
        "infra/extra.yml",
        """
- hosts: all
  gather_facts: true
  tasks:
    - copy: {dest: "{{ tpuvm_home }}/facts", content: "{{ tpuvm_worker }} {{ ansible_facts.env | to_json }}"}
""",
    )
    lab.configure(
        type="v4-16", repos=[{"url": str(origin), "ref": "main"}], playbooks=["infra/extra.yml"], secrets=["T"]
    )
    lab.variables["T"] = "hush-hush-hush"
    lab.up("--yes")
    assert lab.sh("git -C ~/lib rev-parse HEAD") == [git(origin, "rev-parse", "HEAD")] * 2
    facts = lab.sh("cat ~/facts")
    assert [text[0] for text in facts] == ["0", "1"]
    assert "HOME" in facts[0] and "hush" not in facts[0], "Ansible's facts must not take in the secrets"

    git(origin, "commit", "-q", "--allow-empty", "-m", "two")
    assert lab("up", "--json").json["changes"] == ["clone repos on workers 0-1"]
    assert lab.sh("git -C ~/lib rev-parse HEAD") == [git(origin, "rev-parse", "HEAD")] * 2

    lab.write("infra/extra.yml", "- hosts: all\n  tasks:\n    - no_such_module: {}\n")
    assert "no_such_module" in lab("up", code=1).err
    lab.configure(type="v4-16", repos=[{"url": str(origin), "ref": "mian"}])
    assert "try main" in lab("up", code=2).err


def test_apt_without_sudo_fails_clearly(lab):
    lab.configure(apt=["ffmpeg"])
    assert "`apt` needs admin rights" in lab.up(code=1).err


@pytest.mark.usefixtures("quick")
def test_ctrl_c_says_what_exists_and_is_billed(lab):
    lab.configure(setup="touch ~/started; sleep 60")
    process = lab.start("up", "--local")
    wait_until(lambda: lab.inspect()["workers"].get("lab") and (lab.worker_home() / "started").exists())
    process.send_signal(signal.SIGINT)
    err = process.communicate(timeout=60)[1]
    assert process.returncode == 130
    assert "is READY and billed, about $8.00 an hour" in err and "tpuvm down lab" in err and "Traceback" not in err


def test_a_name_stays_bound_to_its_cloud(lab):
    assert "tpuvm up lab --local --type" in lab.up("lab", code=2).err
    lab.cloud.steer("capacity", zone="us-central1-a", condition="none")
    lab.up("lab", "--type", "v3-8", "--zone", "us-central1-a", code=3)
    google = {"CLOUDSDK_CORE_PROJECT": "real", "CLOUDSDK_AUTH_ACCESS_TOKEN": "real"}
    assert "(local)" in lab("down", "lab", "--yes", env=google).out
    assert "no zone gave v3-8" in lab("up", "lab", env=google, code=3).err

    on_google = {**lab.cloud.settings(), "CLOUDSDK_API_ENDPOINT_OVERRIDES_TPU": lab.cloud.url.rstrip("/")}
    lab("up", "far", "--type", "v3-8", "--zone", "us-central1-a", env=on_google, code=3)
    assert "this shell points at the local cloud" in lab("down", "far", "--yes", env=lab.cloud.settings(), code=2).err


def test_a_name_moved_to_another_project_never_runs_on_its_old_slice(bare):
    bare.up("lab", "--type", "v3-8", "--zone", "us-central1-a")
    bare("local", "capacity", "us-central1-a", "none")
    bare.up("lab", "--type", "v3-8", "--zone", "us-central1-a", "--project", "other", code=3)
    assert "there is no slice 'lab' (local) in other" in bare("ssh", "lab", "--", "true", code=1).err


def test_a_guessed_zone_is_shown_with_its_price_and_confirmed(bare):
    lab, bo = bare, bare.colleague("bo")
    refusal = bo("up", "lab", "--type", "v5e-16", code=2).err
    assert "us-central1-a" in refusal and "$19.20 an hour" in refusal and "--yes" in refusal
    assert lab.mutations() == []

    bo("up", "lab", "--type", "v5e-16", "--yes")
    lab("local", "preempt", "lab")
    lab("local", "capacity", "us-central1-a", "none")
    bo("up", "lab", code=3)
    assert lab.creates() == ["us-central1-a"] * 2, "a successor stays in the zone that was confirmed"


@pytest.mark.parametrize(
    ("variables", "fix"),
    [
        ({"CLOUDSDK_AUTH_ACCESS_TOKEN": "", "PATH": "tools"}, "gcloud auth application-default login"),
        ({"CLOUDSDK_CORE_PROJECT": ""}, "gcloud config set project"),
        ({"PATH": "/nowhere"}, "apt install openssh-client"),
        ({"CLOUDSDK_AUTH_ACCESS_TOKEN": "stale"}, "gcloud auth application-default login"),
    ],
)
def test_what_is_missing_comes_with_the_command_that_fixes_it(shared_lab, tmp_path, variables, fix):
    person = shared_lab.colleague(tmp_path.name)
    for tool in ("ssh", "ssh-keygen", "git"):
        person.write(f"tools/{tool}", f'#!/bin/sh\nexec /usr/bin/{tool} "$@"\n').chmod(0o755)
    result = person("up", "lab", "--type", "v3-8", "--yes", env=variables, code=None)
    assert result.code in (1, 2) and fix in result.err


def test_a_disabled_api_comes_with_the_command_that_enables_it(lab):
    lab.conditions(api_disabled=True)
    assert "gcloud services enable tpu.googleapis.com" in lab.up("lab", "--type", "v3-8", code=1).err
