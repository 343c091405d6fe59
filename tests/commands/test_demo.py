"""The README's demo, watched for anything that it changes or dials outside its own folders."""

import os
import re
import shutil
import subprocess

import pytest

from tests.support.lab import REPOSITORY, TPUVM

CHANGING = "open,openat,creat,mkdir,mkdirat,rename,renameat,renameat2,unlink,unlinkat,rmdir,symlink,symlinkat,link,linkat,chmod,fchmodat,chown,fchownat,truncate,mknod,mknodat,mount"  # noqa: E501


def changed_paths(trace):
    """strace writes only calls that succeeded (-z), and the folder behind each descriptor (-y)."""
    for line in trace.splitlines():
        call = re.match(r"\d+ +(\w+)\((.*)", line)
        if (
            not call
            or "O_TMPFILE" in line
            or (call[1].startswith("open") and not re.search("O_WRONLY|O_RDWR|O_CREAT", line))
        ):
            continue
        paths = [os.path.join(base, path) for base, path in re.findall(r'(?:<([^>]*)>, )?"([^"]*)"', call[2])]
        yield from paths[-1:] if "link" in call[1] else paths


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
@pytest.mark.timeout(1800)
def test_the_loss_falls_and_nothing_else_on_the_machine_changes(user, scratch):
    shutil.copytree(REPOSITORY / "examples/jax_training", user.project, dirs_exist_ok=True)
    verbs = re.findall(r"^\t\$\(DEMO\) (.*)", (REPOSITORY / "Makefile").read_text(), re.MULTILINE)
    assert [verb.split()[0] for verb in verbs] == ["up", "sync", "run", "down"]
    tpuvm = " ".join(TPUVM)
    script = f"trap '{tpuvm} local stop' EXIT; " + " && ".join(f"{tpuvm} {verb}" for verb in verbs)
    strace = [
        "strace",
        "-f",
        "-y",
        "-qq",
        "-z",
        "-s",
        "4096",
        "--seccomp-bpf",
        f"--trace={CHANGING}",
        "-o",
        scratch / "trace",
    ]
    variables = user.environment(TPUVM_SSH_USER="", PYTHONDONTWRITEBYTECODE="1")
    result = subprocess.run(
        [*strace, "bash", "-c", script], cwd=user.project, env=variables, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr

    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", result.stdout)]
    assert "training on 32 cpu devices of 4 workers" in result.stdout and losses[-1] < losses[0] / 10
    paths = set(changed_paths((scratch / "trace").read_text(errors="replace")))
    assert any(path.endswith("libtpu.so") for path in paths), "the trace missed the workers"
    outside = {
        path for path in paths if path.startswith("/") and not path.startswith((str(user.home), str(user.project)))
    }
    # Python may cache its own bytecode. Whatever else was made outside has to be gone again.
    devices = re.compile(r"/dev/(null|tty|ptmx|pts/\d+)$|/proc/")
    bytecode = re.compile(r".*/__pycache__(/|$)")
    assert {
        path for path in outside if not devices.match(path) and not bytecode.match(path) and os.path.lexists(path)
    } == set()
    assert all(path.startswith(("/tmp/", "/dev/", "/proc/")) or bytecode.match(path) for path in outside)
