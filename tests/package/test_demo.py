"""The README's demo, from an installed package, by a user who is not root."""

import os
import re
import shlex
import shutil
import sys
import tempfile
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from provision.configure import laptop_python
from tests.support import stranger
from tests.support.lab import REPOSITORY
from tests.support.stranger import NOBODY, run

pytestmark = [pytest.mark.xdist_group("package"), pytest.mark.timeout(1800)]
OLDEST, NEWEST = "3.11", ".".join(map(str, laptop_python.NEWEST))
LINTERS = ("ansible-lint", "mypy", "ruff", "types-PyYAML", "types-requests")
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


@pytest.fixture(scope="module")
def stage(uv_cache):
    with tempfile.TemporaryDirectory(prefix="tpuvm-test-") as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("UV_CACHE_DIR", str(uv_cache))
        os.chmod(folder, 0o755)
        stranger.hand_over(Path(folder, "home"))
        yield Path(folder)


@pytest.fixture(scope="module")
def wheel(stage):
    return stranger.build_wheel(stage / "dist")


def demo(stage, tpuvm, *around, **variables):
    """The Makefile's own commands. The runs share one home, and with it the local cloud's cache."""
    home = stage / "home"
    project = shutil.copytree(REPOSITORY / "examples/jax_training", Path(tempfile.mkdtemp(dir=home), "jax_training"))
    stranger.hand_over(project.parent, tpuvm.parents[1])
    verbs = re.findall(r"^\t\$\(DEMO\) (.*)", (REPOSITORY / "Makefile").read_text(), re.MULTILINE)
    assert [verb.split()[0] for verb in verbs] == ["up", "run", "down"]
    script = f"trap '{tpuvm} local stop' EXIT; " + " && ".join(f"{tpuvm} {verb}" for verb in verbs)
    inherited = {
        name: value for name, value in os.environ.items() if not re.match("PY|UV_CACHE|TPUVM|XDG|CLOUDSDK_CONFIG", name)
    }
    own = {"HOME": str(home), "PATH": "/usr/bin:/bin", "USER": "nobody", "LOGNAME": "nobody", **variables}
    printed = run(*NOBODY, *around, "bash", "-c", script, cwd=project, env={**inherited, **own})
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", printed)]
    assert losses[-1] < losses[0] / 10
    return printed


@pytest.mark.installs
def test_the_wheel_runs_the_demo(stage, wheel):
    tpuvm = stranger.install(Path(tempfile.mkdtemp(dir=stage)), OLDEST, wheel)
    assert "training on 32 cpu devices of 4 workers" in demo(stage, tpuvm)


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
@pytest.mark.parametrize(("size", "devices"), [("v3-8", 8), pytest.param("v3-32", 32, marks=pytest.mark.installs)])
def test_on_the_newest_python_it_changes_nothing_outside_its_own_folders(stage, wheel, size, devices):
    """CI takes one host, since strace slows a pod down several times."""
    tpuvm, home = stranger.install(stage / f"newest-{size}", NEWEST, wheel), stage / "home"
    strace = shlex.split(f"strace -f -y -qq -z -s 4096 --seccomp-bpf --trace={CHANGING} -o {home}/trace")
    assert f"training on {devices} cpu devices" in demo(stage, tpuvm, *strace, TPUVM_TYPE=size)
    paths = set(changed_paths((home / "trace").read_text(errors="replace")))
    assert any("/jaxlib/" in path for path in paths), "the trace missed the workers"
    own = re.compile(rf"{home}/(\.local(/share)?$|\.local/share/tpuvm(/|$)|\w+/jax_training/\.?tpuvm\.lock)")
    outside = {path for path in paths if path.startswith("/") and not own.match(path)}
    # Python may cache its own bytecode. Whatever else was made outside has to be gone again.
    devices = re.compile(r"/dev/(null|tty|ptmx|pts/\d+)$|/proc/")
    bytecode = re.compile(r".*/__pycache__(/|$)")
    assert {
        path for path in outside if not devices.match(path) and not bytecode.match(path) and os.path.lexists(path)
    } == set()
    assert all(path.startswith(("/tmp/", "/dev/", "/proc/")) or bytecode.match(path) for path in outside)


@pytest.mark.installs
@pytest.mark.parametrize("version", [OLDEST, NEWEST])
def test_pip_installs_it_from_git(stage, version):
    folder = stage / f"from-git-{version}"
    stranger.install(folder, version, "pip")
    run(folder / "bin/pip", "install", "--quiet", f"git+{REPOSITORY.as_uri()}")
    assert "training on 32 cpu devices of 4 workers" in demo(stage, folder / "bin/tpuvm")


@pytest.mark.installs
def test_the_oldest_dependencies_that_it_allows(stage):
    folder = stage / "oldest"
    tpuvm = stranger.install(folder, OLDEST, "--resolution=lowest-direct", "--editable", f"{REPOSITORY}[s3]")
    frozen = run(sys.executable, "-m", "uv", "pip", "freeze", "--python", folder, "--exclude-editable")
    (stage / "oldest.txt").write_text(frozen)
    installed = dict(line.split("==") for line in frozen.splitlines())
    settings = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())
    project = settings["project"]
    for wanted in map(Requirement, [*project["dependencies"], *project["optional-dependencies"]["s3"]]):
        (bound,) = (one.version for one in wanted.specifier if one.operator == ">=")
        assert Version(installed[wanted.name]) == Version(bound), f"{wanted} is not the bound that is tested"
    tools = [tool for tool in settings["dependency-groups"]["dev"] if tool not in LINTERS]
    install = [sys.executable, "-m", "uv", "pip", "install", "-q", "--python", folder, "-c", stage / "oldest.txt"]
    run(*install, *tools)
    tests = ["tests/unit", "tests/commands", "tests/stored"]
    run(tpuvm.with_name("pytest"), "-q", "-n4", "--dist=loadgroup", *tests, cwd=REPOSITORY)
