"""`stop` and `start`, where Google allows them."""

import time
from collections.abc import Callable
from functools import partial

from provision.cloud.failures import OUTAGES, CloudError, Kind
from provision.context.target import Target
from provision.errors import BadInput, Interrupted, NoCapacity, TpuvmError
from provision.polling import polls
from provision.slices import cost, lookup, outages
from provision.slices.lookup import Group
from provision.slices.restart import Restart
from provision.ssh.fleet import Fleet
from provision.state import locks, recoveries
from provision.workers import safeguards
from provision.workers.connect import observe
from provision.workers.reconnect import reach, require_ready
from provision.workers.routes import find_login

_SECONDS = 1800


def why_not(group: Group) -> str | None:
    if group.request:
        return "Google cannot stop or start a slice that came from a queued resource"
    if group.accelerator and group.accelerator.is_pod:
        return "Google cannot stop or start a pod, only a slice of one host"
    if group.preemptible:
        return f"Google cannot start a {group.first.tier} slice again once it has stopped"
    return None


def _drive(target: Target, verb: str, origin: str, goal: str, call: Callable[[Group], None], *, shared: bool) -> Group:
    group = lookup.require(target)
    lookup.claim(target, group, verb, shared)
    name = target.name
    if group.state != goal and (why := why_not(group)):
        hint = f"`tpuvm down {name}` ends the bill, and `tpuvm up {name}` makes it again (`tpuvm image save` first)"
        raise BadInput(f"cannot {verb} {target.title}: {why}", hint=hint)
    deadline = time.monotonic() + _SECONDS
    try:
        with target.events.phase(verb.capitalize()):
            for _ in polls(_SECONDS):
                locks.raise_if_cancelled(name)
                if group.dead:
                    raise TpuvmError(f"{target.title} is {group.state}", hint=f"tpuvm up {name}")
                if group.state == goal:
                    return group
                target.events.status(group.name, group.state)
                if group.state == origin:
                    _try(target, call, group)
                look = partial(lookup.refresh, target, group)
                refreshed = outages.retry(target, look, seconds=deadline - time.monotonic())
                if refreshed is None:
                    raise TpuvmError(f"{target.title} is gone", hint=f"tpuvm up {name}")
                group = refreshed
    except KeyboardInterrupt:
        raise Interrupted("interrupted", left=cost.what_is_left(target)[0]) from None
    raise TpuvmError(f"{target.title} is not {goal} after {_SECONDS // 60} min", hint=f"tpuvm status {name}")


def _try(target: Target, call: Callable[[Group], None], group: Group) -> None:
    try:
        call(group)
    except CloudError as error:
        if error.kind in (Kind.STOCKOUT, Kind.QUOTA, Kind.RESERVATION):
            raise NoCapacity(error.message, hint="try again later") from error
        if error.kind not in OUTAGES:
            raise
        outages.warn(target, error)


def stop(target: Target, shared: bool) -> Group:
    with locks.holding(target.spec.name, "stop", target.events):
        group = _drive(target, "stop", "READY", "STOPPED", lambda on: target.cloud.tpu.stop(on.first), shared=shared)
        if not target.displaced:
            recoveries.call_off(target.name)  # Not before: a job whose slice runs on keeps its recovery.
    if route := target.known_route():
        Fleet(target.name, route).close()
    return group


def start(target: Target, shared: bool) -> Group:
    """Returns when SSH works, as the address may have changed."""
    restart = Restart(target)
    with locks.holding(target.spec.name, "start", target.events):
        group = _drive(target, "start", "STOPPED", "READY", restart.begin, shared=shared)
        renewed_late = restart.finish(group)
    if renewed_late:
        group = require_ready(target, lookup.refresh(target, group))
    if target.known_route() or renewed_late:
        with target.events.phase("SSH"):
            login = find_login(target, group.first.metadata, register=False)
            fleet, seen = reach(target, group, login, partial(observe, holders=False), target.spec.boot_timeout)
            if renewed_late:  # The workers booted with the old lifetime.
                safeguards.enforce_deadlines(fleet, group, seen, target.events)
    return group
