"""Print, as a line of JSON, what this Python has that matters to a TPU. It opens no chip, and runs on 3.8 and up."""

from __future__ import annotations

import importlib.util
import json
import os
import re
import subprocess
import sys
from importlib import metadata

# TensorFlow is left out, since importing it takes libtpu's lock. torch imports TorchTPU by itself.
IMPORTS = {"torch-xla": "import torch, torch_xla", "torch-tpu": "import torch", "jax": "import jax, jaxlib"}


def try_import(statement: str) -> str:
    """Return what the import printed if it failed, and otherwise an empty string."""
    variables = {**os.environ, "PJRT_DEVICE": "CPU", "JAX_PLATFORMS": "cpu"}
    try:
        done = subprocess.run([sys.executable, "-c", statement], env=variables, capture_output=True, timeout=240)
    except subprocess.TimeoutExpired:
        return "it did not finish in 4 minutes"
    if done.returncode == 0:
        return ""
    return done.stderr.decode(errors="replace")[-8000:] or f"it exited with {done.returncode}"


found = {}
for one in metadata.distributions():
    found.setdefault(re.sub(r"[-_.]+", "-", one.metadata["Name"] or "").lower(), one)
package = importlib.util.find_spec("libtpu")
packaged = os.path.join(package.submodule_search_locations[0], "libtpu.so") if package else None
chosen = os.environ.get("TPU_LIBRARY_PATH")
facts = {
    "python": sys.version.split()[0],
    "packages": {name: one.version for name, one in found.items()},
    "libtpu_pins": {
        name: pins[0].partition(";")[0]
        for name in ("jax", "torch-xla", "torch-tpu", "tensorflow-tpu")
        if name in found
        and (pins := [line for line in found[name].requires or [] if re.match(r"libtpu *[=~<>(]", line)])
    },
    "libtpu": chosen or packaged,
    "libtpu_exists": os.path.isfile(chosen or packaged or "/lib/libtpu.so"),
    "libtpu_overridden": bool(chosen and packaged and os.path.realpath(chosen) != os.path.realpath(packaged)),
    "variables": {name: os.environ.get(name) for name in ("TPU_NAME", "TPU_LOAD_LIBRARY")},
    "import_errors": {name: said for name, line in IMPORTS.items() if name in found and (said := try_import(line))},
}
print("\ntpuvm-facts " + json.dumps(facts))
