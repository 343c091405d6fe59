"""The catalog's environments, and which one a name like `pt-2.x` means."""

import functools
import re
from dataclasses import dataclass, field
from typing import Any

import yaml

from provision.catalog.accelerators import AcceleratorType
from provision.catalog.versions import version_key
from provision.errors import BadInput, nearest, shown
from provision.resources import ENVIRONMENTS

_PREFIXES = {
    "pt": "pt",
    "pytorch": "pt",
    "torch": "pt",
    "torchxla": "pt",
    "pytorchxla": "pt",
    "tf": "tf",
    "tensorflow": "tf",
    "jax": "jax",
}
_NEWEST = {"pt": "pt-2.x", "tf": "tf-2.x", "jax": "jax"}


@dataclass(frozen=True)
class Environment:
    name: str
    python: str
    framework: str = "none"
    glibc: str = "2.31"
    hosts: str = "any"  # It may also be "one" or "pod".
    chips: list[str] = field(default_factory=list)  # An empty list means all chips.
    runtime_version: str = ""  # If it is empty, the chip's own is used.
    pins: list[str] = field(default_factory=list)
    omit: list[str] = field(default_factory=list)
    find_links: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    # If there are any, one client on worker 0 drives the pod.
    client_variables: dict[str, str] = field(default_factory=dict)

    def misfit(self, accelerator: AcceleratorType) -> str | None:
        """Why this cannot run on that type, if it cannot."""
        if self.chips and accelerator.chip.name not in self.chips:
            return f"{self.name} runs on {', '.join(self.chips)}, not on {accelerator.name}"
        if self.hosts == "pod" and not accelerator.is_pod:
            return f"{self.name} is for pods only (it has no libtpu of its own), and {accelerator.name} is one host"
        if self.hosts == "one" and accelerator.is_pod:
            return f"{self.name} is for one host (Google has no pod runtime of its version), unlike {accelerator.name}"
        return None


def read_yaml(text: str) -> Any:
    """Parse YAML that tpuvm itself wrote. It lacks the limits that files from users need."""
    return yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))


@functools.cache
def all_environments() -> dict[str, Environment]:
    """Return the catalog, oldest first within each framework."""
    paths = sorted(ENVIRONMENTS.glob("*.yml"), key=lambda path: (path.stem.partition("-")[0], version_key(path.stem)))
    return {path.stem: Environment(path.stem, **read_yaml(path.read_text())) for path in paths}


def all_names() -> list[str]:
    return [*_NEWEST.values(), *all_environments()]


def alias_of(name: str) -> str:
    """Return the name without its version, such as `jax` for `jax-0.10`."""
    return _NEWEST.get(name.partition("-")[0], name)


def _family(name: str) -> list[Environment]:
    return [env for env in all_environments().values() if env.name.partition("-")[0] == name.partition("-")[0]]


def spell_environment(text: str) -> str:
    """A catalog name, or `pt-2.x`, `tf-2.x` or `jax`, from the ways that people write them."""
    spelled = text.strip().lower()
    if spelled in all_environments():
        return spelled
    if re.fullmatch(r"(py)?torch[-_ ]?tpu", spelled):
        return "torch-tpu"
    if re.match(r"\w+=[^=]", text):
        raise BadInput(
            f"{shown(text.partition('=')[0] + '=...')} is a variable, and env names an environment such as pt-2.x "
            "(set it under `variables` in tpuvm.yaml, or with --var)"
        )
    if spelled.startswith(("tpu-vm-", "tpu-ubuntu", "v2-alpha")):
        raise BadInput(f"{shown(text)} is a runtime version (give it to --runtime-version; env takes one like pt-2.x)")
    match = re.fullmatch(r"([a-z_/-]*[a-z])(?:[-_ ]|==)?(\d[\d.x]*)?", spelled)
    if match and (prefix := _PREFIXES.get(re.sub(r"[_/-]", "", match[1]))):
        version, family = match[2] or "", _family(prefix)
        if version in ("", f"{version_key(family[-1].name)[0]}.x"):
            return _NEWEST[prefix]
        for env in family:
            if env.name == f"{prefix}-{version.removesuffix('.x')}" or any(
                p.endswith(f"=={version}") for p in env.pins
            ):
                return env.name
        closest = next((env for env in family if version_key(env.name) >= version_key(version)[:2]), family[-1])
        raise BadInput(
            f"the catalog has no {shown(text)}, only {family[0].name} to {family[-1].name} "
            f"(try {closest.name}, or give the path of your own definition)"
        )
    guess = nearest(spelled[:60], all_names(), cutoff=0.4) or "base"
    raise BadInput(f"{shown(text)} is not an environment (try {guess}; `tpuvm envs` lists them)")


def choose_environment(name: str, accelerator: AcceleratorType | None) -> Environment:
    """The environment with this name, or the newest of its framework that suits the type."""
    if name in all_environments():
        return all_environments()[name]
    return newest_suiting(name, accelerator) or _family(name)[-1]


def other_frameworks(accelerator: AcceleratorType) -> list[str]:
    """The newest environment of each framework that runs on this type."""
    suiting = [env for env in all_environments().values() if env.framework != "none" and not env.misfit(accelerator)]
    return list({env.framework: env.name for env in suiting}.values())


def newest_suiting(name: str, accelerator: AcceleratorType | None) -> Environment | None:
    suiting = [env for env in _family(name) if accelerator is None or not env.misfit(accelerator)]
    return suiting[-1] if suiting else None
