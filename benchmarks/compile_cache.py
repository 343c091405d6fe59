"""The time to the first step after a preemption, with and without a compile cache in a bucket, on the local cloud."""

import re
import subprocess
import time
from pathlib import Path
from typing import IO

from stage import shell, staged

from provision.localcloud.control import LocalCloud

CONFIG = "type: v3-8\nenv: jax-0.10\nspot: true\nworkdir: .\n"
# The layers are unrolled, so the model is slow to compile and quick to run, as a large one is on a TPU.
TRAINING = """
import time
started = time.monotonic()
import jax, jax.numpy as jnp, numpy as np

LAYERS, WIDTH, TOKENS = 32, 64, 32

def normalize(x):
    return (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-6)

def loss(layers, x):
    for query, key, value, up, down in layers:
        h = normalize(x)
        x = x + jax.nn.softmax(h @ query @ (h @ key).T / WIDTH**0.5) @ (h @ value)
        x = x + jax.nn.gelu(normalize(x) @ up) @ down
    return jnp.mean(x**2)

@jax.jit
def step(layers, x):
    return jax.tree.map(lambda weight, slope: weight - 0.01 * slope, layers, jax.grad(loss)(layers, x))

events = set()
jax.monitoring.register_event_listener(lambda event, **_: events.add(event))
random = np.random.default_rng(0)
layers = [[random.normal(0, 0.02, (WIDTH, WIDTH)).astype("float32") for _ in range(5)] for _ in range(LAYERS)]
jax.block_until_ready(step(layers, random.normal(size=(TOKENS, WIDTH)).astype("float32")))
print("first step", time.monotonic() - started, "hit" if "/jax/compilation_cache/cache_hits" in events else "miss")
time.sleep(600)
"""


def first_step(output: IO[str]) -> tuple[float, str]:
    """The seconds from the job's start, and whether the cache gave a hit."""
    lines = []
    for line in output:
        if found := re.search(r"first step ([\d.]+) (hit|miss)", line):
            return float(found[1]), found[2]
        lines.append(line)
    raise SystemExit("The job ended before its first step:\n" + "".join(lines[-30:]))


def measure(cloud: LocalCloud, name: str, cache: str) -> str:
    shell(f"tpuvm up {name} --compile-cache {cache}")
    command = ["tpuvm", "run", name, "--recover", "--", "python", "train.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as watcher:
        try:
            assert watcher.stdout
            first_step(watcher.stdout)
            preempted = time.monotonic()
            cloud.steer("preempt", name=name)
            in_job, result = first_step(watcher.stdout)
            total = time.monotonic() - preempted
        finally:
            watcher.kill()
    shell(f"tpuvm down {name} --yes")
    return f"| `{cache}` | {result} | {total - in_job:.1f} s | {in_job:.1f} s | {total:.1f} s |"


def main() -> None:
    with staged() as cloud:
        Path("tpuvm.yaml").write_text(CONFIG)
        Path("train.py").write_text(TRAINING)
        cloud.steer("bucket", name="bench", location="europe-west4")
        rows = [measure(cloud, "cold", "off"), measure(cloud, "warm", "gs://bench/cache")]
    print("| `compile_cache` | The step was a | Preemption to job start | Job start to first step | In all |")
    print("|---|---|---|---|---|")
    print("\n".join(rows))


if __name__ == "__main__":
    main()
