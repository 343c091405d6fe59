"""Explain a clash between the user's requirements and the pins of an environment that they named exactly."""

import re
from collections.abc import Callable

from provision.catalog.environments import Environment, alias_of
from provision.catalog.versions import version_key
from provision.environments import pins
from provision.environments.frameworks import PACKAGE_OF, family
from provision.environments.uv_errors import Conflict
from provision.errors import BadInput


def refuse_second_framework(lines: list[str], environment: Environment) -> None:
    """Each framework needs its own libtpu. A resolver would hide that by backing off to some ancient release."""
    framework_of = {package: framework for framework, package in PACKAGE_OF.items()}
    for requirement in pins.parse_all(lines):
        framework = framework_of.get(pins.name_of(requirement))
        wants_tpu = "tpu" in requirement.extras or framework in ("tensorflow", "torch_tpu")
        if framework and wants_tpu and environment.framework not in ("none", framework):
            hint = f"use --env {family(framework)[-1].name}"
            if (framework, environment.framework) == ("jax", "torch_xla"):
                hint = f"require torch_xla[pallas] for JAX kernels, or {hint}"
            raise BadInput(
                f"your requirement {requirement} brings its own libtpu, and {environment.name} pins "
                f"{', '.join(environment.pins)}: one environment cannot hold both",
                hint=hint,
            )


def explain(
    failure: Conflict, environment: Environment, lines: list[str], fits: Callable[[Environment], bool]
) -> BadInput:
    involved = [
        str(pin)
        for pin in pins.parse_all(environment.pins)
        if re.search(rf"(?<![\w-]){pins.name_of(pin)}(\[\w+\])?{re.escape(str(pin.specifier))}", failure.reasoning)
    ]
    if not involved:
        return BadInput(f"no versions suit Python {environment.python} on Linux: {failure.message}", hint=failure.hint)
    message = f"it conflicts with {environment.name}, which pins {', '.join(involved)}: {failure.message}"
    entries = family(environment.framework)
    for other in reversed(entries):
        if other.name != environment.name and fits(other):
            return BadInput(message, hint=f"they fit --env {other.name}")
    if len(entries) < 2:
        return BadInput(message, hint=f"loosen your requirements to suit {environment.name}")
    nearest = entries[0] if _asks_for_older(lines, entries[0]) else environment
    hint = f"none of {entries[0].name} to {entries[-1].name} fits them: loosen them to suit {nearest.name}"
    if environment.framework != "tensorflow":
        hint += f", or use --env {alias_of(entries[0].name)}, which follows your own pin"
    return BadInput(message, hint=hint)


def _asks_for_older(lines: list[str], oldest: Environment) -> bool:
    pinned = pins.pinned_versions(oldest)
    for requirement in pins.parse_all(lines):
        version = pinned.get(pins.name_of(requirement))
        for bound in requirement.specifier if version else ():
            if bound.operator in ("==", "<", "<=", "~=") and version_key(bound.version) <= version_key(version or ""):
                return True
    return False
