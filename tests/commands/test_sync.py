"""`sync` of code and secrets."""

import os
import shutil
import stat

import pytest

from tests.support.lab import git

pytestmark = pytest.mark.xdist_group("sync")


def files_on(pod, worker):
    root = pod.worker_home(worker) / "project"
    return {str(path.relative_to(root)) for path in root.rglob("*") if path.is_symlink() or path.is_file()}


def test_the_working_tree_is_mirrored(pod):
    odd = "a folder/né w\nline $(x).py"
    pod.write(".gitignore", "*.log\n")
    pod.write(".tpuvmignore", "\ufeffdata/\r\n")
    for name in (odd, "debug.log", "data/big", "gone.py", "tool.sh"):
        pod.write(name, name)
    git(pod.project, "add", "gone.py", "data")
    (pod.project / "tool.sh").chmod(0o755)
    (pod.project / "link").symlink_to("train.py")
    git(pod.write("vendor/inner.py", "").parent, "init", "-q")
    pod("sync")
    assert {odd, "gone.py", "link", "vendor/inner.py", "tpuvm.lock"} <= files_on(pod, 3)
    assert not {"debug.log", "data/big", ".git/HEAD"} & files_on(pod, 3)
    assert pod.sh("test -x tool.sh && readlink link") == ["train.py"] * 4

    pod.sh("echo weights > 'a folder/checkpoint'")
    (pod.project / "gone.py").unlink()
    shutil.rmtree(pod.project / "a folder")
    pod.write("train.py", "print('edited')\n")
    assert "1 file sent, 2 deleted" in pod("sync").out
    assert not {odd, "gone.py"} & files_on(pod, 0) and "a folder/checkpoint" in files_on(pod, 0)
    assert pod.sh("python train.py") == ["edited"] * 4
    assert "up to date" in pod("sync").out


def test_an_edit_made_on_a_worker_is_kept(pod):
    pod.write("notes.txt", "laptop")
    pod("sync")
    pod.sh("case $TPUVM_WORKER in 1) echo mine > notes.txt ;; 2) rm notes.txt ;; esac")
    result = pod("sync", "--json")
    assert result.json["code"] == [1, 2] and "worker 1 had its own version of notes.txt" in result.err
    assert pod.sh("cat notes.txt") == ["laptop"] * 4
    assert pod.sh("cat ~/.tpuvm/backups/*/notes.txt", "--worker", "1") == ["mine"]


def test_a_file_and_a_folder_can_trade_places(pod):
    pod.write("thing/inner", "1")
    pod("sync")
    shutil.rmtree(pod.project / "thing")
    pod.write("thing", "2")
    pod("sync")
    assert pod.sh("cat thing") == ["2"] * 4
    (pod.project / "thing").unlink()
    pod.write("thing/inner", "3")
    pod("sync")
    assert pod.sh("cat thing/inner") == ["3"] * 4


def test_secrets_reach_the_job_and_nothing_else(pod):
    token = "planted'\"$(echo x) {{ 1 }}\nsecond-line-of-it"
    pod.configure(type="v3-32", secrets=["TOKEN", "FROM_FILE"], env_file=".env", variables={"NEW": "1"})
    pod.write(".env", "\ufeffexport FROM_FILE='planted $HOME'\r\nUNLISTED=planted\r\n")
    printed = pod("up", "-v", env={"TOKEN": token})
    values = pod("run", "--json", "--", "printenv", "--null", "TOKEN", "FROM_FILE").json[2]["stdout"]
    assert values == f"{token}\0planted $HOME\0"
    assert "planted" not in printed.out + printed.err + str(pod.inspect())
    walked = (os.path.join(parent, name) for parent, _, names in os.walk(pod.home) for name in names)
    small = [path for path in walked if os.path.isfile(path) and os.path.getsize(path) < 1e6 and "/envs/" not in path]
    holding = [path for path in small if b"planted" in open(path, "rb").read()]  # noqa: SIM115
    assert sorted(holding) == [str(pod.worker_home(index) / ".tpuvm/secrets.sh") for index in range(4)]
    assert stat.S_IMODE(os.stat(holding[0]).st_mode) == 0o600

    assert "TOKEN has no value" in pod("sync", code=2).err
    assert pod("sync", "--json", env={"TOKEN": "changed"}).json["secrets"] == [0, 1, 2, 3]
    assert pod.sh("echo $TOKEN") == ["changed"] * 4
    (pod.project / ".env").unlink()
    pod.configure(type="v3-32")
    pod("sync")
    assert pod.sh("echo ${TOKEN-none}") == ["none"] * 4


def test_a_tree_past_the_limit_is_refused_by_its_largest_folder(pod):
    os.truncate(pod.write("checkpoints/huge", ""), 3 * 10**9)
    err = pod("sync", code=2).err
    shutil.rmtree(pod.project / "checkpoints")
    assert "checkpoints (3,000 MB)" in err
