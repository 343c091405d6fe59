"""Choose what `jax` and `pt-2.x` mean for a project: the newest catalog entry that fits it, else its own pin."""

import contextlib
import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

from provision.catalog.accelerators import AcceleratorType
from provision.catalog.environments import Environment, all_environments, other_frameworks
from provision.catalog.versions import version_key
from provision.environments import libtpu, pins
from provision.environments.resolution import Resolution
from provision.environments.uv_errors import Conflict, Unresolvable
from provision.errors import BadInput

PACKAGE_OF = {"jax": "jax", "torch_xla": "torch-xla", "torch_tpu": "torch-tpu", "tensorflow": "tensorflow-tpu"}
# The first release of each framework for the chips that older releases cannot drive.
_FIRST_RELEASE = {
    "jax": {"v5e": "0.4.9", "v5p": "0.4.19", "v6e": "0.4.37", "tpu7x": "0.8.2"},
    "torch_xla": {"v5e": "2.1", "v5p": "2.1", "v6e": "2.5"},
}
# From these releases on libtpu is its own package, and the libtpu-nightly that they also name is empty.
_FIRST_WITH_LIBTPU = {"jax": "0.4.35", "torch_xla": "2.6"}
_PYTHONS_TO_TRY = ("3.11", "3.12", "3.10")

Solved = tuple[Environment, Resolution]


@dataclass(frozen=True)
class Chooser:
    solve: Callable[[Environment], Solved]  # It also chooses the environment's Python and build.
    prefers_oldest: bool = False  # The project's lower bounds are its pins.

    def choose(self, candidates: list[Environment]) -> Solved:
        """`candidates` are of one framework, best first."""
        if not self.prefers_oldest:
            with contextlib.suppress(Unresolvable):
                return self.solve(candidates[0])
        # If the project cannot be resolved by itself, that is the error to show, and no candidate is the cause.
        python, own = self._resolve_alone(candidates[0])
        follows_project = candidates[0].framework in _FIRST_RELEASE and bool({"jax", "torch", "torch-xla"} & set(own))
        if not (follows_project and self.prefers_oldest):
            for candidate in candidates if self.prefers_oldest else candidates[1:]:
                if candidate.python == python and _is_newer(candidate, own):
                    continue
                with contextlib.suppress(Unresolvable):
                    return self.solve(candidate)
        environment = for_own_pin(candidates[0].framework, own)
        if environment is None:
            return self.solve(candidates[0])
        return self._solve_own(dataclasses.replace(environment, python=python))

    def _resolve_alone(self, model: Environment) -> tuple[str, dict[str, str]]:
        failures = []
        for python in _PYTHONS_TO_TRY:
            try:
                bare = dataclasses.replace(model, name="", python=python, pins=[], omit=list(libtpu.NAMES))
                solved, resolution = self.solve(bare)
                return solved.python, resolution.versions
            except Unresolvable as failure:
                if not failure.may_depend_on_python:
                    raise
                failures.append(failure)
        raise failures[0]

    def _solve_own(self, environment: Environment) -> Solved:
        try:
            return self.solve(environment)
        except Conflict:
            # The project may pin another libtpu than its framework names, and the project is the authority.
            plain = [pin.replace("[tpu]", "") for pin in environment.pins if not pin.startswith("libtpu")]
            solved, resolution = self.solve(dataclasses.replace(environment, pins=plain))
            if not set(libtpu.NAMES) & set(resolution.versions):
                raise
            return solved, resolution


def _is_newer(candidate: Environment, own: dict[str, str]) -> bool:
    """Whether it pins a release beyond the newest that the project allows, so that trying it would only take time."""
    pinned = pins.pinned_versions(candidate)
    return any(
        version_key(pinned[name]) > version_key(own[name])
        for name in ("jax", "torch")
        if name in pinned and name in own
    )


def family(framework: str) -> list[Environment]:
    """Return the catalog's entries for this framework, oldest first."""
    return [environment for environment in all_environments().values() if environment.framework == framework]


def for_own_pin(framework: str, versions: dict[str, str]) -> Environment | None:
    """An environment for the release that the project has, modelled on the catalog's nearest."""
    entries = family(framework)
    if framework == "jax" and "jax" in versions:
        version = versions["jax"]
        wanted = [f"jax[tpu]=={version}"]
    elif framework == "torch_xla" and ("torch-xla" in versions or "torch" in versions):
        version = versions.get("torch-xla") or versions["torch"]
        minor = "{}.{}".format(*version_key(version))
        if "torch-xla" not in versions and version_key(minor) > version_key(entries[-1].name):
            raise BadInput(
                f"it needs torch {version}, and the newest torch_xla is for {entries[-1].pins[0]}",
                hint="allow that torch, or force it under `overrides` in tpuvm.yaml",
            )
        # torch_xla does not depend on torch, so nothing else holds the two together.
        wanted = [f"torch=={minor}.*", f"torch_xla[tpu]=={versions.get('torch-xla') or minor + '.*'}"]
    else:
        return None
    model = next((one for one in entries if version_key(one.name) >= version_key(version)[:2]), entries[-1])
    if framework == "jax" and pins.pinned_versions(model)["jax"] == version == versions.get("jaxlib"):
        return model
    omit = ["libtpu-nightly"] if version_key(version) >= version_key(_FIRST_WITH_LIBTPU[framework]) else []
    return dataclasses.replace(model, name=f"{model.name.partition('-')[0]}-{version}", pins=wanted, omit=omit)


def with_later_chips(environment: Environment, versions: dict[str, str]) -> Environment:
    """A lock lists the chips that tpuvm knew when it was written, and its JAX may drive TPU7x all the same."""
    from_catalog = environment.name.startswith("jax-") and "v6e" in environment.chips
    if from_catalog and "tpu7x" not in environment.chips and _drives_tpu7x(versions.get("jax", "0")):
        return dataclasses.replace(environment, chips=[*environment.chips, "tpu7x"])
    return environment


def _drives_tpu7x(jax: str) -> bool:
    return version_key(jax) >= version_key(_FIRST_RELEASE["jax"]["tpu7x"])


def package_misfit(accelerator: AcceleratorType, environment: Environment, versions: dict[str, str]) -> str | None:
    """Why the locked packages cannot drive a TPU7x, in an environment that does not say which chips it is for."""
    if accelerator.chip.name != "tpu7x" or environment.chips:
        return None
    advice = f"try {' or '.join(f'--env {name}' for name in other_frameworks(accelerator))}, or another type"
    if environment.framework == "torch_xla" or "torch-xla" in versions:
        return f"torch_xla does not run on {accelerator.name} ({advice}; --force overrides)"
    if environment.framework == "tensorflow" or "tensorflow-tpu" in versions:
        return f"TensorFlow does not run on {accelerator.name} ({advice}; --force overrides)"
    for_tpu = environment.framework == "jax" or not versions.keys().isdisjoint(libtpu.NAMES)
    if for_tpu and "jax" in versions and not _drives_tpu7x(versions["jax"]):
        return (
            f"{accelerator.name} needs JAX {_FIRST_RELEASE['jax']['tpu7x']} or later, and the lock has "
            f"{versions['jax']} (raise your pin, or try another type; --force overrides)"
        )
    return None


def with_any_torch(environment: Environment) -> Environment:
    """One TorchTPU wheel serves several releases of torch and names which, so the project may choose among them."""
    libtpu_pins = [pin for pin in environment.pins if pin.startswith("libtpu")]
    return dataclasses.replace(environment, pins=["torch-tpu>=0.2.0", *libtpu_pins])


def describe_pair(environment: Environment, versions: dict[str, str]) -> Environment:
    """The environment with the framework and libtpu that were locked, and the chips that this pair can drive."""
    version = versions.get(PACKAGE_OF.get(environment.framework, ""))
    if version is None or environment.framework not in _FIRST_RELEASE:
        return environment
    names = ("jax", "jaxlib") if environment.framework == "jax" else ("torch", "torch-xla")
    locked = {name: versions[name] for name in (*names, *libtpu.NAMES) if name in versions}
    if locked == pins.pinned_versions(environment) and environment.name in all_environments():
        return environment
    first = _FIRST_RELEASE[environment.framework]
    chips = family(environment.framework)[-1].chips
    chips = [chip for chip in chips if version_key(version) >= version_key(first.get(chip, "0"))]
    for tested in all_environments().values():
        if "libtpu" in locked and pins.pinned_versions(tested).get("libtpu") == locked["libtpu"]:
            chips = [chip for chip in chips if chip in tested.chips]
    return dataclasses.replace(
        environment,
        name=f"{environment.name.partition('-')[0]}-{version}",
        pins=[f"{name}=={locked[name]}" for name in locked],
        chips=chips,
    )
