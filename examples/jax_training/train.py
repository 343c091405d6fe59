"""Data-parallel training of a small network. Each worker draws its own data, and all share the weights."""

import os

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

STEPS, ROWS_PER_DEVICE, FEATURES, HIDDEN, LEARNING_RATE = 40, 32, 8, 32, 0.1
Weights = dict[str, jax.Array]


def loss(weights: Weights, x: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.mean((jnp.tanh(x @ weights["hidden"]) @ weights["out"] - y) ** 2)


@jax.jit
def step(weights: Weights, x: jax.Array, y: jax.Array) -> tuple[Weights, jax.Array]:
    """The batch is split over every device, so its mean, and with it the gradient, takes in all workers."""
    value, gradient = jax.value_and_grad(loss)(weights, x, y)
    return jax.tree.map(lambda weight, slope: weight - LEARNING_RATE * slope, weights, gradient), value


def main() -> None:
    worker, workers = int(os.environ["TPUVM_WORKER"]), int(os.environ["TPUVM_WORKER_COUNT"])
    if workers > 1:
        jax.distributed.initialize(os.environ["TPUVM_COORDINATOR"], workers, worker)
    mesh = Mesh(np.array(jax.devices()), ("data",))
    split, everywhere = NamedSharding(mesh, PartitionSpec("data")), NamedSharding(mesh, PartitionSpec())

    shared, own = np.random.default_rng(0), np.random.default_rng(1 + worker)
    truth = shared.normal(size=FEATURES) / FEATURES**0.5
    start = {"hidden": shared.normal(size=(FEATURES, HIDDEN)) * 0.3, "out": shared.normal(size=HIDDEN) * 0.1}
    weights = {name: jax.make_array_from_process_local_data(everywhere, value) for name, value in start.items()}

    if worker == 0:
        print(f"training on {jax.device_count()} {jax.default_backend()} devices of {workers} workers")
    for number in range(STEPS + 1):
        x = own.normal(size=(ROWS_PER_DEVICE * jax.local_device_count(), FEATURES))
        batch = [jax.make_array_from_process_local_data(split, part) for part in (x, np.sin(x @ truth))]
        weights, value = step(weights, *batch)
        current = float(value)
        if worker == 0 and number % 10 == 0:
            print(f"step {number:2d}  loss {current:.4f}")


if __name__ == "__main__":
    main()
