"""A scan that reuses the last one's result gives what a first scan would."""

import os
import shutil
import time

import pytest

from provision.filesync import git as asked_git
from provision.filesync import tree
from tests.support.folder_pod import Heard, write
from tests.support.lab import git


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scan")
    for name in ("dep", "top"):
        write(folder / name / "a.py", "one")
        write(folder / name / ".gitignore", "*.log\n")
        for line in ("init -q", "add .", "commit -qm one"):
            git(folder / name, *line.split())
    root = folder / "top"
    git(root, "submodule", "add", "-q", folder / "dep", "sub")
    for name in ("assumed.py", "skipped.py", "data.bin"):
        write(root / name, "one")
    write(root / ".tpuvmignore", "*.bin\n")
    git(root, "add", ".")
    git(root, "commit", "-qm", "two")
    git(root, "update-index", "--assume-unchanged", "assumed.py")
    git(root, "update-index", "--skip-worktree", "skipped.py")
    write(root / "run.log", "")
    return root


@pytest.fixture
def root(template, tmp_path, monkeypatch):
    monkeypatch.setenv("TPUVM_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(tree, "_TICK_NS", 0)
    return shutil.copytree(template, tmp_path / "top", symlinks=True)


def scanned(root, env_file=None):
    return tree.scan(root, env_file, heard := Heard()), heard.text


def rewrite(path):
    """The size and the modification time stay as they were."""
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_text("two")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


CHANGES = {
    "an edit that keeps size and time": lambda root: rewrite(root / "a.py"),
    "assume-unchanged": lambda root: rewrite(root / "assumed.py"),
    "skip-worktree": lambda root: rewrite(root / "skipped.py"),
    "in a submodule": lambda root: rewrite(root / "sub/a.py"),
    "a mode that git does not keep": lambda root: (root / "a.py").chmod(0o600),
    "a deletion": lambda root: (root / "a.py").unlink(),
    "an untracked file": lambda root: write(root / "new/.env", ""),
    "git's excludes": lambda root: (root / ".gitignore").write_text(""),
    ".tpuvmignore": lambda root: (root / ".tpuvmignore").write_text("a.py\n"),
    "a tracked file that is not synced": lambda root: write(root / "data.bin", "longer"),
    "a commit": lambda root: git(root, "commit", "-qm", "three", "--allow-empty"),
    "a submodule's commit": lambda root: git(root / "sub", "commit", "-qm", "two", "--allow-empty"),
    "the index alone": lambda root: git(root, "update-index", "--chmod=+x", "a.py"),
    "no longer a repository": lambda root: shutil.rmtree(root / ".git"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_noticed(root, change, monkeypatch, tmp_path):
    before = scanned(root)
    CHANGES[change](root)
    after = scanned(root)
    assert after != before and scanned(root) == after
    monkeypatch.setenv("TPUVM_HOME", str(tmp_path / "new home"))
    assert scanned(root) == after


def test_a_file_that_becomes_the_env_file_is_withheld(root):
    assert "a.py" in scanned(root)[0].files
    assert "a.py" not in scanned(root, root / "a.py")[0].files


def test_with_no_change_nothing_is_worked_out_again_and_warnings_are_repeated(root, monkeypatch):
    write(root / ".env", "")
    before = scanned(root)
    write(root / "run.log", "ignored")
    monkeypatch.setattr(tree, "_fingerprint_all", None)
    monkeypatch.setattr(asked_git, "revision", None)
    assert scanned(root) == before and ".env" in before[1]


def test_an_edit_within_the_clocks_tick_is_noticed(root, monkeypatch):
    monkeypatch.setattr(tree, "_TICK_NS", time.time_ns())
    frozen, lstat = os.lstat(root / "a.py"), os.lstat
    monkeypatch.setattr(os, "lstat", lambda path, **at: frozen if path == f"{root}/a.py" else lstat(path, **at))
    before = scanned(root)[0]
    write(root / "a.py", "two")
    assert scanned(root)[0].files["a.py"] != before.files["a.py"]
