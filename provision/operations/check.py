"""`check` by a slice's name."""

import dataclasses

from provision.agent.protocol.worker import StampLayers
from provision.catalog.accelerators import AcceleratorType
from provision.checks.check import DEADLINE_SECONDS
from provision.checks.check import check as run_check
from provision.checks.compile_cache import with_cache_check
from provision.checks.findings import Report
from provision.checks.mounts import dead_mounts
from provision.context.context import Context
from provision.errors import TpuvmError
from provision.secret import Secret
from provision.slices import lookup
from provision.spec.secrets import available_secrets
from provision.workers import reconnect
from provision.workers.connect import observe, on_workers


def check(ctx: Context, deadline: float) -> Report:
    group = reconnect.require_ready(ctx.ref, lookup.require(ctx.cloud, ctx.ref))
    if group.accelerator is None:
        raise TpuvmError(f"the catalog does not know the type {group.first.type}", hint="upgrade tpuvm")
    with ctx.events.phase("Check"):
        secrets = list(available_secrets(ctx.spec.sync_settings).values())
        return check_workers(ctx, group.accelerator, secrets, deadline, with_cache=True)


def check_workers(
    ctx: Context,
    accelerator: AcceleratorType,
    secrets: list[Secret],
    deadline: float = DEADLINE_SECONDS,
    *,
    with_cache: bool = False,
) -> Report:
    """Check the devices and the mounts of a ready slice, and the compile cache too if `with_cache`."""
    fleet, seen = on_workers(ctx, observe)
    report = run_check(fleet, accelerator, seen, secrets, deadline)
    report = dataclasses.replace(report, findings=[*dead_mounts(fleet, seen), *report.findings])
    if with_cache:
        devices = accelerator.devices // accelerator.workers
        report = with_cache_check(report, fleet, seen, devices, secrets, local=ctx.local)
    if not report.ok:  # The next `up` must not assume that it works.
        fleet.ask(StampLayers(layers={"check": None}))
    return report
