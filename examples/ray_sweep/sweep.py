"""Try learning rates over a Ray cluster. Each trial takes one whole slice, so each slice runs one at a time."""

import errno
import glob
import os
import time

import ray

RATES = (0.003, 0.03, 0.3, 1.0)


def wait_for_chips(seconds: float = 30) -> None:
    """On v5e and later the kernel lets go of the chips a few seconds after the last trial's process has exited."""
    deadline = time.monotonic() + seconds
    for device in glob.glob("/dev/vfio/[0-9]*"):
        while True:
            try:
                os.close(os.open(device, os.O_RDWR))
                break
            except OSError as error:
                if error.errno != errno.EBUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.2)


@ray.remote(max_calls=1)  # Each trial gets a process of its own, since only its exit frees the chips.
def train_on_worker(rate: float) -> tuple[str, float]:
    wait_for_chips()
    import jax
    import jax.numpy as jnp

    worker, workers = int(os.environ["TPUVM_WORKER"]), int(os.environ["TPUVM_WORKER_COUNT"])
    if workers > 1:
        jax.distributed.initialize(os.environ["TPUVM_COORDINATOR"], workers, worker)
    x = jax.random.normal(jax.random.key(worker), (jax.local_device_count(), 64, 8))

    def fit(x: jax.Array) -> jax.Array:
        def loss(weights: jax.Array) -> jax.Array:
            return jnp.mean((x @ (weights - 1)) ** 2)

        weights = jnp.zeros(8)
        for _ in range(10):
            weights -= rate * jax.lax.pmean(jax.grad(loss)(weights), "devices")
        return jax.lax.pmean(loss(weights), "devices")

    result = float(jax.pmap(fit, axis_name="devices")(x).addressable_data(0).mean())
    if workers > 1:
        jax.distributed.shutdown()
    return ray.util.get_node_ip_address(), result


@ray.remote
def trial(rate: float) -> tuple[str, list[str], float]:
    """It runs on a slice's first worker, and holds the slice's one `head` for as long as it does."""
    nodes = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
    here = nodes[ray.get_runtime_context().get_node_id()]
    name = next(key for key in here if key.islower() and ":" not in key and "memory" not in key)
    on_each = train_on_worker.options(resources={"TPU": here["TPU"], name: 1})
    results = ray.get([on_each.remote(rate) for resources in nodes.values() if name in resources])
    return name, sorted(address for address, _ in results), results[0][1]


if __name__ == "__main__":
    ray.init(log_to_driver=False)
    head = next(key for key in ray.cluster_resources() if key.endswith("-head"))  # An example is TPU-v4-16-head.
    trials = [trial.options(resources={head: 1}, num_cpus=0).remote(rate) for rate in RATES]
    for rate, (name, addresses, loss) in zip(RATES, ray.get(trials), strict=True):
        print(f"rate {rate:<5}  loss {loss:.4f}  on {name} ({', '.join(addresses)})")
