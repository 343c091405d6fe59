"""Explain a clash between the user's requirements and the environment's pins."""

import re

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from provision.catalog.environments import Environment, all_environments
from provision.catalog.versions import version_key
from provision.environments.lockfile import Lock
from provision.environments.resolver import Resolver
from provision.environments.uv_errors import Unsatisfiable
from provision.errors import BadInput, TpuvmError

_FRAMEWORK_OF = {"jax": "jax", "torch-xla": "torch_xla", "tensorflow-tpu": "tensorflow"}


def _parsed(lines: list[str]) -> list[Requirement]:
    requirements = []
    for line in lines:
        try:
            requirements.append(Requirement(line))
        except InvalidRequirement:
            continue  # an option or a path
    return requirements


def _name(requirement: Requirement) -> str:
    return canonicalize_name(requirement.name)


def refuse_second_framework(lines: list[str], environment: Environment) -> None:
    """Each framework needs its own libtpu. A resolver would hide that by backing off to some ancient release."""
    for requirement in _parsed(lines):
        framework = _FRAMEWORK_OF.get(_name(requirement))
        wants_tpu = "tpu" in requirement.extras or framework == "tensorflow"
        if framework and wants_tpu and environment.framework not in ("none", framework):
            fitting = [env.name for env in all_environments().values() if env.framework == framework][-1]
            pallas = (framework, environment.framework) == ("jax", "torch_xla")
            raise BadInput(
                f"your requirement {requirement} brings its own libtpu, and {environment.name} pins "
                f"{', '.join(environment.pins)}: one environment cannot hold both",
                hint=("require torch_xla[pallas] for JAX kernels, or " if pallas else "") + f"use --env {fitting}",
            )


def explain(failure: Unsatisfiable, resolver: Resolver, environment: Environment) -> BadInput:
    involved = [
        pin
        for pin in _parsed(environment.pins)
        if re.search(rf"(?<![\w-]){re.escape(_name(pin))}(\[\w+\])?{re.escape(str(pin.specifier))}", failure.message)
    ]
    if not involved:
        return BadInput(f"the requirements cannot be met for Python {environment.python} on Linux: {failure.message}")
    message = f"your requirements conflict with {environment.name}, which pins {', '.join(map(str, involved))}"
    family = [env for env in all_environments().values() if env.framework == environment.framework]
    for other in reversed(family):
        if other.name != environment.name and _fits(resolver, other):
            return BadInput(f"{message}: {failure.message}", hint=f"they fit --env {other.name}")
    span = f"none of {family[0].name} to {family[-1].name} fits them: " if len(family) > 1 else ""
    nearest = _nearest(resolver.requirements.lines, family) or environment
    hint = f"{span}loosen them to suit {nearest.name}, or define your own environment (docs/environments.md)"
    return BadInput(f"{message}: {failure.message}", hint=hint)


def _fits(resolver: Resolver, environment: Environment) -> bool:
    try:
        resolver.resolve(environment, [])
    except TpuvmError:
        return False
    return True


def _nearest(lines: list[str], family: list[Environment]) -> Environment | None:
    """The oldest environment, for someone who asks for a framework older than any of them."""
    pinned = {_name(pin): next(iter(pin.specifier)).version for pin in _parsed(family[0].pins)}
    for requirement in _parsed(lines):
        oldest = pinned.get(_name(requirement))
        if oldest and any(s.operator in ("==", "<", "<=", "~=") and version_key(s.version) <= version_key(oldest)
                          for s in requirement.specifier):  # fmt: skip
            return family[0]
    return None


def warnings(lock: Lock) -> list[str]:
    names = {package.name for package in lock.packages}
    if lock.environment.framework in ("jax", "torch_xla") and (found := names & {"tensorflow", "tf-nightly"}):
        return [
            f"{min(found)} loads libtpu when it is imported (TensorBoard and transformers import it), and then "
            f"{lock.environment.framework} cannot have the TPU. Require tensorflow-cpu in its place."
        ]
    return []
