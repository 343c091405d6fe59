"""The whole `up`, as a user types it, beside the tools that it builds on.

Usage: up.py [ROW...], with rows from ROWS. The default is all of them.
"""

import contextlib
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import table
import uv
from meter import Cost
from pod import FAR, first_up
from relay import Relay
from slices import Slices, gcloud
from stage import cost_of, laptop_cpu, shell, staged
from table import Goal

from provision.environments.lockfile import read_lock
from provision.localcloud.conditions import Conditions

ROUNDS = int(os.environ.get("ROUNDS", "3"))
UV = shlex.quote(uv.find_uv_bin())


def _in_turns(*measures: Callable[[], Cost]) -> list[Cost]:
    """The median of each. They take turns, so that changing load affects all alike."""
    costs: list[list[Cost]] = [[] for _ in measures]
    for _ in range(ROUNDS):
        for measure, found in zip(measures, costs, strict=True):
            os.sync()  # None pays for writing out the files of the one before.
            found.append(measure())
    return [Cost(*(statistics.median(getattr(c, key) for c in found) for key in ("wall", "cpu"))) for found in costs]


def _lock(settings: str) -> None:
    """Lock the project, and write the same pins for the baselines. A local worker does not get libtpu, nor do they."""
    Path("tpuvm.yaml").write_text(settings)
    shell("tpuvm lock")
    lock = read_lock(Path("tpuvm.lock"))
    assert lock
    pins = [f"{package.name}=={package.version}\n" for package in lock.packages if package.name != "libtpu"]
    Path("pins.txt").write_text("".join(pins))


def _use_jax(slices: Slices) -> None:
    if slices.enter("jax"):
        _lock("name: jax\ntype: v3-8\nspot: true\nenv: jax-0.10\nrequirements: [flax, optax]\n")


def _use_image(slices: Slices) -> Path:
    """The archive of an image of that environment, with bytecode."""
    _use_jax(slices)
    blobs = Path(os.environ["TPUVM_HOME"], "images/blobs")
    if not blobs.exists():
        shell("tpuvm up")
        shell("""tpuvm run -- 'python -m compileall -q -j 0 "$VIRTUAL_ENV"; true'""")
        shell("tpuvm image save jax && tpuvm down --yes")
    return max(blobs.iterdir(), key=os.path.getsize)


def _first_up(flags: str = "") -> Cost:
    cost = cost_of(f"tpuvm up {flags}")
    shell("tpuvm down --yes")
    return cost


@contextlib.contextmanager
def _conditions(slices: Slices, **conditions: object) -> Iterator[None]:
    slices.cloud.steer("conditions", **conditions)
    yield
    slices.cloud.steer("conditions", **{name: getattr(Conditions(), name) for name in conditions})


def by_lock(slices: Slices) -> None:
    def uv_alone() -> Cost:
        shell(f"{UV} venv --no-cache --python {shlex.quote(sys.executable)} ../baseline")
        cost = cost_of(f"{UV} pip install --no-cache -p ../baseline -r pins.txt")
        shutil.rmtree("../baseline")
        return cost

    _use_jax(slices)
    with _conditions(slices, worker_variables={"UV_CACHE_DIR": ""}):  # Each worker starts with no cache.
        ours, theirs = _in_turns(_first_up, uv_alone)
    table.compared("The whole `up` by lock", "`uv pip install` alone", ours, theirs, Goal("wall", "at most", 1.4))


def by_image(slices: Slices) -> None:
    def tar_alone() -> Cost:
        os.mkdir("../baseline")
        cost = cost_of(f"tar --zstd -xf {shlex.quote(str(archive))} -C ../baseline")
        shutil.rmtree("../baseline")
        return cost

    archive = _use_image(slices)
    ours, theirs = _in_turns(lambda: _first_up("--image jax"), tar_alone)
    table.compared("The whole `up` by image", "`tar --zstd` alone", ours, theirs, Goal("wall", "at most", 1.6))


def _read_until(process: subprocess.Popen[str], text: str) -> None:
    assert process.stdout
    seen = []
    for line in process.stdout:
        if text in line:
            return
        seen.append(line)
    raise SystemExit(f"The job never printed {text!r}:\n{''.join(seen)}")


def after_a_preemption(slices: Slices) -> None:
    def recovery() -> Cost:
        command = ["tpuvm", "run", "--recover", "--", "echo began $TPUVM_ATTEMPT; sleep 600"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as watcher:
            try:
                _read_until(watcher, "began 0")
                os.sync()
                cpu, started = laptop_cpu(), time.monotonic()
                slices.cloud.steer("preempt", name="jax")
                _read_until(watcher, "began 1")
                wall = time.monotonic() - started
                cost = Cost(wall, laptop_cpu() - cpu)
            finally:
                watcher.kill()
        shell("tpuvm down --yes")
        return cost

    _use_image(slices)
    settings = Path("tpuvm.yaml").read_text()
    Path("tpuvm.yaml").write_text("name: jax\ntype: v3-8\nspot: true\nimage: jax\n")
    with _conditions(slices, pace=0):  # Google's operations then take no time, on either side.
        theirs, ours = _in_turns(lambda: cost_of("tpuvm up"), recovery)
    Path("tpuvm.yaml").write_text(settings)
    work = "From a preemption to the job's first line"
    table.compared(work, "`up` by image", ours, theirs, Goal("wall", "at most", 1.2))


def from_far_away(slices: Slices) -> None:
    def script() -> Cost:
        install = f"tar -xzf code.tgz && {UV} venv -q --python 3.11 env && {UV} pip install -q -p env -r pins.txt"
        steps = [
            "ssh-add -q ../gcloud/.ssh/google_compute_engine",
            gcloud("create script --accelerator-type=v3-64 --version=tpu-ubuntu2204-base"),
            "git ls-files -zco --exclude-standard | tar --null -czf ../code.tgz -T -",
            slices.gcloud("scp", "../code.tgz bench@script:code.tgz"),
            slices.gcloud("ssh", f"bench@script --command={shlex.quote(install)}"),
        ]
        cost = cost_of(f"ssh-agent bash -c {shlex.quote(' && '.join(steps))}")
        shell(gcloud("delete script"))
        return cost

    slices.enter("far", relayed=True, files=200, size=10_000)
    _lock("name: far\ntype: v3-64\nenv: base\nrequirements: [numpy]\n")
    # These fill the workers' shared cache, and leave gcloud's key in the project.
    _first_up()
    script()
    slices.relay.delay = FAR
    ours, theirs = _in_turns(_first_up, script)
    baseline = "gcloud: `create`, `scp` of a tarball, uv over `ssh`"
    table.compared("First `up`, 8 workers, 120 ms", baseline, ours, theirs, Goal("wall", "at least", 1))


ROWS = {
    "lock": by_lock,
    "image": by_image,
    "preemption": after_a_preemption,
    "far": from_far_away,
    "first-up": first_up,
}
_NEEDS = {"image": "zstd", "far": "gcloud"}


def main() -> None:
    chosen = sys.argv[1:] or list(ROWS)
    for name in chosen:
        if name not in ROWS:
            raise SystemExit(f"There is no row {name!r}. The rows are: {' '.join(ROWS)}")
        if name in _NEEDS and not shutil.which(_NEEDS[name]):
            raise SystemExit(f"The row {name} needs {_NEEDS[name]}. Install it, or choose other rows with ROWS=.")
    table.header()
    took = []
    with staged() as cloud, Relay(cloud.ssh_port).running() as relay:
        slices = Slices(cloud, relay)
        for name in dict.fromkeys(chosen):
            started = time.monotonic()
            ROWS[name](slices)
            took.append(f"{name} {time.monotonic() - started:.0f} s")
    print(f"\nWith setting up, the rows took: {', '.join(took)}.", file=sys.stderr)


if __name__ == "__main__":
    main()
