"""A scratch project on a local cloud, and what commands cost the laptop's side of it."""

import contextlib
import os
import resource
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from meter import Cost

from provision.agent.processes import adopt_orphans, descendants
from provision.localcloud import control

TPUVM = str(Path(sys.executable).with_name("tpuvm"))


def shell(line: str) -> str:
    done = subprocess.run(["bash", "-c", line], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{line}\n{done.stdout[-2000:]}\n{done.stderr[-3000:]}")
    return done.stdout


@contextlib.contextmanager
def staged() -> Iterator[control.LocalCloud]:
    """The local cloud is started before we adopt orphans, so it and its workers are not among our descendants."""
    with tempfile.TemporaryDirectory(prefix="tpuvm-bench-") as scratch:
        Path(scratch, "project").mkdir()
        os.chdir(f"{scratch}/project")
        os.environ.update(TPUVM_HOME=f"{scratch}/home", TPUVM_SSH_USER="bench", TPUVM_ZONE="europe-west4-a")
        os.environ["PATH"] = f"{Path(TPUVM).parent}:{os.environ['PATH']}"
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        shell("git init -q . && tpuvm local start")
        adopt_orphans()
        cloud = control.start(Path(scratch, "home/local"))
        try:
            # The home that owns a local cloud always takes its SSH port, so only another home can go through a relay.
            os.environ.update(cloud.settings(), TPUVM_HOME=f"{scratch}/laptop")
            yield cloud
        finally:
            shell(f"TPUVM_HOME={scratch}/home tpuvm local stop")


def laptop_cpu() -> float:
    """Return the CPU time of the commands that have ended, and of ssh's shared connections, which live on."""
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    ended, live = resource.getrusage(resource.RUSAGE_CHILDREN), 0
    for pid in descendants():
        with contextlib.suppress(OSError):
            live += int(Path(f"/proc/{pid}/schedstat").read_text().split()[0])
    return ended.ru_utime + ended.ru_stime + live / 1e9


def cost_of(line: str) -> Cost:
    cpu, started = laptop_cpu(), time.monotonic()
    shell(line)
    wall = time.monotonic() - started
    return Cost(wall, laptop_cpu() - cpu)


def side_by_side(lines: list[str], rounds: int, before: Callable[[], object] = lambda: None) -> list[Cost]:
    """Return the median of each after a warm-up round. They take turns, so that changing load affects all alike."""
    costs: list[list[Cost]] = [[] for _ in lines]
    for _ in range(rounds + 1):
        before()
        for line, found in zip(lines, costs, strict=True):
            found.append(cost_of(line))
    return [
        Cost(*(statistics.median(getattr(c, key) for c in found[1:]) for key in ("wall", "cpu"))) for found in costs
    ]


def write_tree(files: int, size: int, folder: str = "src") -> None:
    """Make the tree from real Python files, so that it compresses as source code does."""
    sources = (path.read_bytes() for path in sorted(Path(sysconfig.get_path("purelib")).rglob("*.py")))
    text = bytearray()
    for number in range(files):
        while len(text) < size:
            text += next(sources)
        path = Path(folder, f"part{number // 50}", f"module{number}.py")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text[:size])
        del text[:size]


def commit() -> None:
    shell("git add --all && git -c gc.auto=0 -c user.name=bench -c user.email=bench@example.org commit -qm tree")


def edit() -> None:
    with open("src/part0/module0.py", "a") as file:
        print(f"# {time.time()}", file=file)
