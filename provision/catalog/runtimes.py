"""Runtime versions. Google accepts one that cannot drive the chip, so we must not."""

import re
from typing import Any

from provision.catalog.accelerators import AcceleratorType, chips, hardware_data
from provision.catalog.backends import COMPUTE_ENGINE
from provision.catalog.environments import Environment
from provision.catalog.versions import version_key
from provision.errors import nearest, shown


def choose_runtime(accelerator: AcceleratorType, environment: Environment, backend: str | None = None) -> str:
    """The default runtime version, or on Compute Engine the default image's family."""
    if (backend or accelerator.backends[0]) == COMPUTE_ENGINE:
        return accelerator.compute.image_family
    return environment.runtime_version or accelerator.chip.runtime


def _describe(runtime: str) -> dict[str, Any] | None:
    return next((entry for entry in hardware_data()["runtimes"] if re.fullmatch(entry["pattern"], runtime)), None)


def runtime_glibc(runtime: str | None) -> str:
    """Return the glibc of this runtime version, or else the oldest among the chips' defaults.

    It is empty if unknown.
    """
    runtimes = [runtime] if runtime else [chip.runtime for chip in chips().values() if chip.runtime]
    versions: list[str] = [(_describe(one) or {}).get("glibc", "") for one in runtimes]
    return min(versions, key=version_key)


def is_known(runtime: str) -> bool:
    return _describe(runtime) is not None


def runtime_misfit(runtime: str, accelerator: AcceleratorType, environment: Environment) -> str | None:
    """Why this runtime version will not work, if we know that it will not."""
    known = _describe(runtime)
    if environment.runtime_version and runtime != environment.runtime_version:
        return f"{environment.name} works only with the runtime of its own version, not {shown(runtime)}"
    if known is None:
        typo_of = nearest(runtime, {chip.runtime for chip in chips().values()}, cutoff=0.85)
        return f"{shown(runtime)} looks like a misspelling of {typo_of}" if typo_of else None
    if accelerator.chip.name not in known["chips"]:
        return f"{runtime} is for {', '.join(known['chips'])}: on {accelerator.name} it would boot and find no TPU"
    if "glibc" in known and version_key(known["glibc"]) < version_key(environment.glibc):
        return f"{runtime} has glibc {known['glibc']}, and {environment.name} needs {environment.glibc}"
    if runtime.startswith("tpu-vm-tf-") and ("-pod" in runtime) != accelerator.is_pod:
        return f"{runtime} is for {'pods' if '-pod' in runtime else 'one host'}, unlike {accelerator.name}"
    if "-pod" in runtime and environment.framework in ("jax", "torch_xla", "torch_tpu"):
        return f"{runtime} keeps the chips for TensorFlow's own server, so {environment.name} could not open them"
    return None
