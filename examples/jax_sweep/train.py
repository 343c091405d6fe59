"""One job of a sweep over LR and SEED, on one host. After a preemption it goes on from its last checkpoint.

The queue gives each job a TPUVM_OUTPUTS of its own, which is the same on every attempt and on any slice.
"""

import argparse
import io
import json
import os
import signal
import sys
import threading
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from google.cloud import storage

ROWS, FEATURES, HIDDEN = 256, 8, 32
OUTPUTS = os.environ.get("TPUVM_OUTPUTS") or sys.exit("There is nowhere to keep checkpoints: submit with --outputs.")
CLIENT = storage.Client() if OUTPUTS.startswith("gs://") else None
Weights = dict[str, jax.Array]


def write(name: str, content: bytes) -> None:
    """The file is replaced in one step, so a preemption never leaves half of it."""
    if CLIENT:
        storage.Blob.from_uri(f"{OUTPUTS}/{name}", CLIENT).upload_from_string(content)
    else:
        Path(OUTPUTS, f"{name}.new").write_bytes(content)
        Path(OUTPUTS, f"{name}.new").replace(Path(OUTPUTS, name))


def read(name: str) -> bytes | None:
    if CLIENT:
        blob = storage.Blob.from_uri(f"{OUTPUTS}/{name}", CLIENT)
        return blob.download_as_bytes() if blob.exists() else None
    path = Path(OUTPUTS, name)
    return path.read_bytes() if path.exists() else None


def loss(weights: Weights, key: jax.Array) -> jax.Array:
    x = jax.random.normal(key, (ROWS, FEATURES))
    return jnp.mean((jnp.tanh(x @ weights["hidden"]) @ weights["out"] - jnp.sin(x.mean(axis=1) * 3)) ** 2)


@jax.jit
def step(weights: Weights, seed: int, number: int, rate: float) -> Weights:
    # The data depend on the seed and the step alone, so a resumed job sees what an undisturbed one would.
    gradient = jax.grad(loss)(weights, jax.random.fold_in(jax.random.key(seed), number))
    return jax.tree.map(lambda weight, slope: weight - rate * slope, weights, gradient)


def first_or_saved(seed: int) -> tuple[Weights, int]:
    if content := read("checkpoint.npz"):
        saved = dict(np.load(io.BytesIO(content)))
        done = int(saved.pop("step"))
        return jax.device_put(saved), done
    random = np.random.default_rng(seed)
    first = {"hidden": random.normal(size=(FEATURES, HIDDEN)) * 0.3, "out": random.normal(size=HIDDEN) * 0.1}
    return jax.device_put(first), 0


def train(steps: int, every: int) -> None:
    rate, seed = float(os.environ["LR"]), int(os.environ["SEED"])
    preempted = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: preempted.set())
    weights, done = first_or_saved(seed)
    print(f"LR={rate} SEED={seed}: attempt {os.environ['TPUVM_ATTEMPT']} starts after step {done}")

    for number in range(done + 1, steps + 1):
        weights = step(weights, seed, number, rate)
        stopping = preempted.is_set()
        if stopping or number % every == 0 or number == steps:
            np.savez(content := io.BytesIO(), step=number, **jax.device_get(weights))
            write("checkpoint.npz", content.getvalue())
            print(f"saved step {number}")
        if stopping:
            sys.exit(128 + signal.SIGTERM)

    result = json.dumps({"LR": rate, "SEED": seed, "loss": float(loss(weights, jax.random.key(2**31 - 1)))})
    write("result.json", result.encode())
    print(result)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--every", type=int, default=10_000, help="steps between checkpoints")
    train(**vars(parser.parse_args()))
