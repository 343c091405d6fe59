"""`check` by a slice's name."""

from provision.doctor.check import check as run_check
from provision.doctor.findings import Report
from provision.errors import TpuvmError
from provision.lifecycle import groups, reaching
from provision.lifecycle.target import Target
from provision.lifecycle.working import observe, on_workers
from provision.spec.secrets import available_secrets


def check(target: Target, deadline: float) -> Report:
    group = reaching.require_ready(target, groups.require(target))
    if group.accelerator is None:
        raise TpuvmError(f"the catalog does not know the type {group.first.type}", hint="upgrade tpuvm")
    with target.events.phase("Check"):
        fleet, seen = on_workers(target, observe)
        secrets = list(available_secrets(target.spec.supplies).values())
        report = run_check(fleet, group.accelerator, seen, secrets, deadline)
        if not report.ok:  # so that the next `up` does not take it for working
            fleet.ask("state.stamp", layers={"check": None})
    return report
