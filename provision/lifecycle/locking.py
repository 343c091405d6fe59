"""Settle a name's lock: for `lock`, and for `up`."""

from dataclasses import dataclass
from pathlib import Path

from provision.catalog.accelerators import AcceleratorType
from provision.environments.lockfile import Lock, read_lock, write_lock
from provision.environments.locking import Locker
from provision.errors import BadInput
from provision.lifecycle.gathering import consent
from provision.lifecycle.target import Target


@dataclass(frozen=True)
class Settled:
    path: Path
    lock: Lock
    old: Lock | None

    @property
    def changed(self) -> bool:
        return self.lock != self.old

    def write(self) -> None:
        if self.changed:
            self.path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            write_lock(self.path, self.lock)


def _locker(target: Target) -> Locker:
    base = target.config.path.parent if target.config else target.spec.workdir or Path.cwd()
    return Locker(target.spec, base)


def fresh_lock(target: Target) -> Lock | None:
    lock = read_lock(target.lock_path)
    return lock if lock and _locker(target).is_fresh(lock) else None


def settle(target: Target, accelerator: AcceleratorType | None, upgrade: bool = False) -> Settled:
    """Nothing is written."""
    try:
        old = read_lock(target.lock_path)
    except BadInput:
        if not upgrade:
            raise
        old = None
    locker = _locker(target)
    if old and not upgrade and locker.is_fresh(old):
        return Settled(target.lock_path, old, old)
    if target.from_project("requirements"):
        consent(target, [f"the secret {name}" for name in locker.variables_used()])
    with target.events.phase("Lock"):
        lock = locker.resolve(None if upgrade else old, accelerator)
    from provision.environments.conflicts import warnings

    for warning in warnings(lock):
        target.events.warning(warning)
    return Settled(target.lock_path, lock, old)
