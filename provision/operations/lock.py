"""Resolve a name's lock: for `lock`, and for `up`."""

from dataclasses import dataclass
from pathlib import Path

from provision.catalog.accelerators import AcceleratorType
from provision.context.context import Context
from provision.environments.locker import Locker
from provision.environments.lockfile import Lock, read_lock, write_lock
from provision.errors import BadInput, TpuvmError, refuse
from provision.operations.consent import consent
from provision.spec.cross_checks import fit_problems


@dataclass(frozen=True)
class ResolvedLock:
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


def project_folder(ctx: Context) -> Path:
    return ctx.settings.config.path.parent if ctx.settings.config else ctx.spec.workdir or Path.cwd()


def locker_of(ctx: Context) -> Locker:
    return Locker(ctx.spec, project_folder(ctx), ctx.events)


def fresh_lock(ctx: Context) -> Lock | None:
    lock, locker = read_lock(ctx.settings.lock_path), locker_of(ctx)
    if lock is None or not locker.is_fresh(lock):
        return None
    locker.review(lock)
    return lock


def resolve(ctx: Context, accelerator: AcceleratorType | None, upgrade: bool = False) -> ResolvedLock:
    """Nothing is written."""
    try:
        old = read_lock(ctx.settings.lock_path)
    except BadInput:
        if not upgrade:
            raise
        old = None
    locker = locker_of(ctx)
    if old and not upgrade and locker.is_fresh(old):
        lock = old
    else:
        if (
            ctx.settings.from_project("requirements")
            or ctx.settings.from_project("overrides")
            or ctx.settings.from_project("find_links")
        ):
            consent(ctx, [f"the secret {name}" for name in locker.requirements.variables()])
        with ctx.events.phase("Lock"):
            lock = locker.resolve(None if upgrade else old, accelerator)
    locker.review(lock)
    return ResolvedLock(ctx.settings.lock_path, lock, old)


def lock(ctx: Context, *, upgrade: bool, check: bool) -> ResolvedLock:
    """Write the lock or, with `check`, raise if it would have to be written."""
    if upgrade and check:
        raise BadInput("--upgrade and --check exclude each other")
    if check:
        if (fresh := fresh_lock(ctx)) is None:
            state = (
                "stale: the environment or the requirements have changed"
                if ctx.settings.lock_path.exists()
                else "missing"
            )
            raise TpuvmError(f"{ctx.settings.lock_path} is {state}", hint="run `tpuvm lock`, and commit it")
        resolved = ResolvedLock(ctx.settings.lock_path, fresh, fresh)
    else:
        resolved = resolve(ctx, ctx.spec.accelerator, upgrade)
    if accelerator := ctx.spec.accelerator:
        refuse(fit_problems(accelerator, resolved.lock.environment, None))
    resolved.write()
    return resolved
