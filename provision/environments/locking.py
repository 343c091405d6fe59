"""Obey the lock while it is fresh, and move as little as possible when it is not."""

import dataclasses
import re
from dataclasses import dataclass
from pathlib import Path

from provision.catalog.accelerators import AcceleratorType
from provision.catalog.environments import Environment
from provision.environments import requirements as user_requirements
from provision.environments.lockfile import Lock, Package, digest_of, read_lock
from provision.environments.requirements import Requirements, relative_to_workdir
from provision.errors import BadInput
from provision.resources import ENVIRONMENTS
from provision.spec.definitions import find_environment, is_definition
from provision.spec.model import Spec
from provision.spec.secrets import available_secrets

CPU_TORCH_PAGE = "https://download.pytorch.org/whl/cpu/torch/"


@dataclass(frozen=True)
class Locker:
    spec: Spec
    base: Path  # where the requirements' relative paths start

    def _requested(self) -> str:
        return Path(self.spec.env).name

    def _scan(self) -> Requirements:
        return user_requirements.scan(self.spec.requirements, self.base)

    def _inputs(self, requirements: Requirements) -> str:
        definition = find_environment(self.spec.env, None) if is_definition(self.spec.env) else None
        own = {key: value for key, value in dataclasses.asdict(definition).items() if value} if definition else None
        return digest_of([self._requested(), own, self.spec.torch_build, requirements.lines])

    def variables_used(self) -> list[str]:
        """Those that the requirements name. Resolving sends their values to wherever the requirements say."""
        return sorted(set(re.findall(r"\$\{(\w+)\}", "\n".join(self._scan().lines))))

    def is_fresh(self, lock: Lock) -> bool:
        return lock.inputs == self._inputs(self._scan())

    def resolve(self, old: Lock | None, accelerator: AcceleratorType | None) -> Lock:
        """A new lock. It keeps `old`'s environment and versions, then the catalog's, where requirements let it."""
        requirements = self._scan()
        environment = find_environment(self.spec.env, accelerator)
        if old and old.requested == self._requested() and not is_definition(self.spec.env):
            environment = _with_pypi_torch(old.environment)
        if self.spec.torch_build == "cpu":
            environment = _with_cpu_torch(environment)
        tested = None if is_definition(self.spec.env) else read_lock(ENVIRONMENTS / f"{environment.name}.lock")
        kept = old.packages if old and old.environment.name == environment.name else []
        if tested and tested.environment == environment and not requirements.lines and not kept:
            packages = tested.packages
        else:
            preferred = {package.name: package for package in (*(tested.packages if tested else []), *kept)}
            packages = self._ask_uv(requirements, environment, list(preferred.values()))
        indexes = [
            f"{option} {relative_to_workdir(place, self.spec.workdir) if isinstance(place, Path) else place}"
            for option, place in requirements.indexes
        ]
        return Lock(self._requested(), self._inputs(requirements), environment, packages, list(dict.fromkeys(indexes)))

    def _ask_uv(self, requirements: Requirements, environment: Environment, preferred: list[Package]) -> list[Package]:
        from provision.environments import conflicts
        from provision.environments.resolver import Resolver
        from provision.environments.uv_errors import Unsatisfiable

        conflicts.refuse_second_framework(requirements.lines, environment)
        resolver = Resolver(requirements, self.spec.workdir, available_secrets(self.spec.supplies))
        try:
            return resolver.resolve(environment, preferred)
        except Unsatisfiable as failure:
            raise conflicts.explain(failure, resolver, environment) from failure


def _with_cpu_torch(environment: Environment) -> Environment:
    if not any(pin.startswith("torch==") for pin in environment.pins):
        raise BadInput(f"torch_build: {environment.name} does not pin torch", hint="remove it, or use --env pt-2.x")
    pins = [f"{pin}+cpu" if pin.startswith("torch==") and "+" not in pin else pin for pin in environment.pins]
    return dataclasses.replace(environment, pins=pins, find_links=[*environment.find_links, CPU_TORCH_PAGE])


def _with_pypi_torch(environment: Environment) -> Environment:
    pins = [pin.removesuffix("+cpu") for pin in environment.pins]
    links = [link for link in environment.find_links if link != CPU_TORCH_PAGE]
    return dataclasses.replace(environment, pins=pins, find_links=links)


def differences(old: Lock | None, new: Lock) -> list[str]:
    before = {package.name: package.describe() for package in old.packages} if old else {}
    after = {package.name: package.describe() for package in new.packages}
    return [
        f"{name} {before.get(name, 'added')} -> {after.get(name, 'removed')}".replace("added -> ", "")
        for name in sorted({*before, *after})
        if before.get(name) != after.get(name)
    ]
