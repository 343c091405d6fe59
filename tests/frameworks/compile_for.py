"""Compile for a TPU topology with the environment's real libtpu. No chip is needed."""

import sys

import jax
import jax.experimental.topologies
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

for topology in sys.argv[1:]:
    devices = jax.experimental.topologies.get_topology_desc(topology, "tpu").devices
    rows = NamedSharding(Mesh(np.array(devices), ("rows",)), PartitionSpec("rows"))
    matrix = jax.ShapeDtypeStruct((128, 128), np.float32, sharding=rows)
    compiled = jax.jit(lambda x: (x @ x.T).sum()).lower(matrix).compile()
    print(topology, devices[0].platform, "all-reduce" in compiled.as_text())
