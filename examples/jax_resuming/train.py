"""Data-parallel training that goes on from its last checkpoint, and always ends with the same weights.

At a preemption it gets SIGTERM, finishes its step and saves, so no finished step is lost.
"""

import argparse
import hashlib
import os
import signal
import sys
import threading
from collections.abc import Callable

import checkpoints
import data
import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

ROWS_PER_DEVICE, HIDDEN, LEARNING_RATE, PROFILER_PORT = 32, 32, 0.05, 9012
Weights = dict[str, jax.Array]


def loss(weights: Weights, x: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.mean((jnp.tanh(x @ weights["hidden"]) @ weights["out"] - y) ** 2)


@jax.jit
def step(weights: Weights, x: jax.Array, y: jax.Array) -> tuple[Weights, jax.Array]:
    value, gradient = jax.value_and_grad(loss)(weights, x, y)
    return jax.tree.map(lambda weight, slope: weight - LEARNING_RATE * slope, weights, gradient), value


def watch_for_sigterm(workers: int) -> Callable[[int], bool]:
    """A function that tells whether to save and stop after a step. Every worker must call it at every step."""
    if workers > 1:
        # jax.distributed.initialize has installed the handler, and has all workers agree on one step.
        return multihost_utils.reached_preemption_sync_point
    received = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: received.set())
    return lambda step_number: received.is_set()


def train(steps: int, every: int, profile: bool) -> None:
    worker, workers = int(os.environ["TPUVM_WORKER"]), int(os.environ["TPUVM_WORKER_COUNT"])
    if workers > 1:
        jax.distributed.initialize(os.environ["TPUVM_COORDINATOR"], workers, worker)
    must_stop = watch_for_sigterm(workers)
    if profile and worker == 0:
        jax.profiler.start_server(PROFILER_PORT)
    mesh = Mesh(np.array(jax.devices()), ("data",))
    split, everywhere = NamedSharding(mesh, PartitionSpec("data")), NamedSharding(mesh, PartitionSpec())

    shared = np.random.default_rng(0)
    examples = data.load()
    rows, features = examples["x"].shape
    fresh = {"hidden": shared.normal(size=(features, HIDDEN)) * 0.3, "out": shared.normal(size=HIDDEN) * 0.1, "step": 0}
    saved = checkpoints.load() or fresh
    done = int(saved.pop("step"))
    weights = {name: jax.make_array_from_process_local_data(everywhere, value) for name, value in saved.items()}
    print(f"attempt {os.environ.get('TPUVM_ATTEMPT', 0)} starts after step {done}")

    events: set[str] = set()
    jax.monitoring.register_event_listener(lambda event, **_: events.add(event))
    for number in range(done + 1, steps + 1):
        # The batch depends on the step alone, so a resumed run sees what an undisturbed one would.
        chosen = np.random.default_rng([worker, number]).integers(rows, size=ROWS_PER_DEVICE * jax.local_device_count())
        batch = [jax.make_array_from_process_local_data(split, examples[name][chosen]) for name in ("x", "y")]
        weights, value = step(weights, *batch)
        current = float(value)
        if number == done + 1:
            print("compile cache", "hit" if "/jax/compilation_cache/cache_hits" in events else "miss")
        stopping = must_stop(number) and number < steps
        if worker == 0 and (stopping or number % every == 0 or number == steps):
            checkpoints.save({**jax.device_get(weights), "step": np.array(number)})
            print(f"saved step {number}  loss {current:.4f}")
        if stopping:
            print(f"stopped by SIGTERM after step {number}")
            sys.exit(128 + signal.SIGTERM)
    print(
        "weights", hashlib.sha256(b"".join(w.tobytes() for w in jax.tree.leaves(jax.device_get(weights)))).hexdigest()
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--every", type=int, default=1000, help="steps between checkpoints")
    parser.add_argument("--profile", action="store_true", help="let `tpuvm profile` capture traces")
    train(**vars(parser.parse_args()))
