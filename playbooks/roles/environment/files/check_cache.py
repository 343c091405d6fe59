"""Compile one small program with the compile cache that the variables name. Runs with the environment's Python.

Its argument is the framework, and for TorchTPU the number of this worker's devices. It prints a line of JSON that says
whether the cache gave a `hit`. A second run, in a new process, shows whether the first one wrote.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys


def report(**fields: bool) -> None:
    print("tpuvm-check " + json.dumps(fields), flush=True)


def jax_hits() -> bool:
    import jax
    import numpy as np

    if os.environ["JAX_COMPILATION_CACHE_DIR"].startswith("gs://"):
        import etils.epath  # noqa: F401 (JAX would hide which package is missing.)

    events: list[str] = []
    jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
    jax.jit(lambda x: x * 3 + 1)(np.ones(4, np.float32)).block_until_ready()
    return "/jax/compilation_cache/cache_hits" in events


def torch_xla_hits() -> bool:
    import torch
    import torch_xla
    import torch_xla.debug.metrics as metrics
    import torch_xla.runtime as xr

    if os.environ.get("TPUVM_PLATFORM", "tpu") == "tpu":
        xr.use_spmd()  # It takes one process on each host, whatever the slice's size.
    result = torch.ones(4).to(torch_xla.device()) * 3 + 1
    torch_xla.sync()
    result.cpu()
    report(unreadable=bool(metrics.counter_value("PersistentCacheDeserializeFailure")))
    return bool(metrics.counter_value("PersistentCacheHit"))


def torch_tpu_step() -> None:
    import torch
    import torch.distributed as dist

    dist.init_process_group("tpu_dist")
    (torch.ones(4, device="tpu") * 3 + 1).cpu()
    dist.barrier()
    dist.destroy_process_group()


def torch_tpu_hits() -> bool:
    """TorchTPU tells of a hit only in its log. It looks in shared memory first, so that gets a new, empty cache."""
    in_memory = f"tpuvm-check-{os.getpid()}"
    variables = {
        "TORCH_TPU_TIER2_COMPILATION_CACHE": in_memory,
        "TF_CPP_VMODULE": "compilation_cache=2,tier3_compilation_cache=2",
    }
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={sys.argv[2]}", __file__, "step"]
    done = subprocess.run(torchrun, env={**os.environ, **variables}, stderr=subprocess.PIPE)
    shutil.rmtree(f"/dev/shm/torch_tpu_cache/{in_memory}", ignore_errors=True)
    if done.returncode:
        sys.stderr.buffer.write(done.stderr)
        sys.exit(done.returncode)
    return b"Tier-3 cache HIT" in done.stderr


if __name__ == "__main__":
    if sys.argv[1] == "step":
        torch_tpu_step()
    else:
        hits = {"jax": jax_hits, "torch_xla": torch_xla_hits, "torch_tpu": torch_tpu_hits}[sys.argv[1]]
        report(hit=hits())
