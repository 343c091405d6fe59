"""`check` by a slice's name."""

from provision.agent.protocol_worker import StampLayers
from provision.checks.check import check as run_check
from provision.checks.findings import Report
from provision.context.target import Target
from provision.errors import TpuvmError
from provision.slices import lookup
from provision.spec.secrets import available_secrets
from provision.workers import reconnect
from provision.workers.connect import observe, on_workers


def check(target: Target, deadline: float) -> Report:
    group = reconnect.require_ready(target, lookup.require(target.cloud, target.ref))
    if group.accelerator is None:
        raise TpuvmError(f"the catalog does not know the type {group.first.type}", hint="upgrade tpuvm")
    with target.events.phase("Check"):
        fleet, seen = on_workers(target, observe)
        secrets = list(available_secrets(target.spec.supplies).values())
        report = run_check(fleet, group.accelerator, seen, secrets, deadline)
        if not report.ok:  # so that the next `up` does not take it for working
            fleet.ask(StampLayers(layers={"check": None}))
    return report
