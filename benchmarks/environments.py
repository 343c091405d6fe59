"""jax + flax + optax onto a new worker, with no caches: by lock and by image, beside pip and uv alone.

With --torch, also tpuvm's memory while it installs, saves and restores pt-2.9. That needs about 25 GB of disk.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import uv
from meter import INSTALL_TASK, Cost, Meter, peak_megabytes

from provision.agent.processes import adopt_orphans
from provision.context.context import Context
from provision.environments.lockfile import read_lock
from provision.localcloud import control
from provision.operations.up.apply import up
from provision.operations.up.inputs import Options

TPUVM = [sys.executable, "-m", "provision"]


def quietly(*command: str | Path) -> None:
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(result.stderr)


def by_tpuvm(way: str, **flags: str) -> dict[str, Cost]:
    meter = Meter()
    with meter.phase("up"):
        up(Context.locate(None, None, flags, True, meter), Options())
    return {
        f"tpuvm by {way}: the install step": meter.phases["Image"] + meter.phases[INSTALL_TASK],
        f"tpuvm by {way}: with all roles": meter.phases["Image"] + meter.phases["Configure"],
        f"tpuvm by {way}: the whole `up`": meter.phases["up"],
    }


def by_tar() -> dict[str, Cost]:
    """Measure plain `tar`, which is the least that writing the image's files can cost."""
    if not shutil.which("zstd"):
        return {}
    archive = max(Path("home/images/blobs").iterdir(), key=os.path.getsize)
    meter = Meter()
    with tempfile.TemporaryDirectory(dir=".") as folder, meter.phase("tar"):
        quietly("tar", "--zstd", "-xf", archive, "-C", folder)
    return {"`tar --zstd` alone": meter.phases["tar"]}


def by_installer(installer: str, bytecode: bool, pip_version: str) -> Cost:
    """Measure pip or uv alone.

    In their favour, making the empty environment and getting the installer are not counted.
    """
    program = uv.find_uv_bin()
    quietly(program, "venv", "--no-cache", "--python", sys.executable, "baseline")
    quietly(program, "pip", "install", "--no-cache", "--compile-bytecode", "-p", "baseline", f"pip=={pip_version}")
    pip = ["baseline/bin/pip", "install", "--no-cache-dir", "--compile" if bytecode else "--no-compile"]
    alone = [program, "pip", "install", "--no-cache", "-p", "baseline"]
    if bytecode:
        alone.append("--compile-bytecode")
    meter = Meter()
    with meter.phase("install"):
        quietly(*(pip if installer == "pip" else alone), "-r", "pins.txt")
    shutil.rmtree("baseline")
    return meter.phases["install"]


def compare() -> None:
    Path("tpuvm.yaml").write_text("name: bench\ntype: v3-8\nenv: jax-0.10\nrequirements: [flax, optax]\n")
    quietly(*TPUVM, "lock")
    lock = read_lock(Path("tpuvm.lock"))
    assert lock
    # A local worker does not get libtpu, so the baselines leave it out too.
    versions = {package.name: package.version for package in lock.packages if package.name != "libtpu"}
    Path("pins.txt").write_text("".join(f"{name}=={version}\n" for name, version in versions.items()))

    by_lock = by_tpuvm("lock")
    quietly(*TPUVM, "run", "--", 'python -m compileall -q -j 0 "$VIRTUAL_ENV"; true')
    quietly(*TPUVM, "image", "save", "bench")
    quietly(*TPUVM, "down", "--yes")
    by_image = by_tpuvm("image", image="bench")
    quietly(*TPUVM, "down", "--yes")

    print(f"{len(versions)} packages\n")
    print("| Method | Bytecode | Wall, s | CPU, s | pip's CPU / this |\n|---|---|---|---|---|")
    for bytecode, ours in ((True, {**by_tar(), **by_image}), (False, by_lock)):
        pip, alone = (by_installer(installer, bytecode, versions["pip"]) for installer in ("pip", "uv"))
        rows = {"pip install": pip, "uv alone": alone, **ours}
        for name, cost in rows.items():
            figures = " | ".join(f"{figure:.1f}" for figure in (cost.wall, cost.cpu, pip.cpu / cost.cpu))
            print(f"| {name} | {'yes' if bytecode else 'no'} | {figures} |")


def measure_memory(cloud: control.LocalCloud) -> None:
    Path("tpuvm.yaml").write_text("name: torch\ntype: v3-8\nenv: pt-2.9\n")
    print("\n| Command, on pt-2.9 | Laptop's side, MB | Agent on the worker, MB |\n|---|---|---|")
    for line in ("up --local", "image save torch", "up --image torch"):
        laptop, agent = peak_megabytes([*TPUVM, *line.split()], cloud.pid)
        print(f"| `{line}` | {laptop:.0f} | {agent:.0f} |", flush=True)


def main() -> None:
    adopt_orphans()  # The shared connections of ssh detach themselves, and their CPU time has to count too.
    with tempfile.TemporaryDirectory(prefix="tpuvm-bench-") as scratch:
        os.chdir(scratch)
        os.environ["TPUVM_HOME"] = f"{scratch}/home"
        cloud = control.start(Path(scratch, "home/local"))
        try:
            os.environ.update(cloud.settings())
            cloud.steer("conditions", worker_variables={"UV_CACHE_DIR": ""})  # Each worker starts with no cache.
            compare()
            if "--torch" in sys.argv:
                measure_memory(cloud)
        finally:
            quietly(*TPUVM, "local", "stop")


if __name__ == "__main__":
    main()
