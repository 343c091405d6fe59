"""`stop` and `start`, where Google allows them."""

from collections.abc import Callable
from functools import partial

from provision.cloud.failures import NO_CAPACITY, OUTAGES, CloudError
from provision.cloud.group import Group
from provision.cloud.states import State
from provision.context.target import Target
from provision.errors import BadInput, Interrupted, NoCapacity, TpuvmError
from provision.polling import polls
from provision.slices import cost, lookup, outages
from provision.slices.restart import Restart
from provision.state import locks, recoveries
from provision.workers import safeguards
from provision.workers.access import fleet_of
from provision.workers.connect import observe
from provision.workers.reconnect import reach, require_ready
from provision.workers.routes import find_login

_SECONDS = 1800


def _change_state(
    target: Target, verb: str, origin: State, goal: State, call: Callable[[Group], None], *, shared: bool
) -> Group:
    group = lookup.require(target.cloud, target.ref)
    lookup.claim(target.ref, target.owner, group, verb, shared=shared)
    name = target.name
    if group.state is not goal and (why := target.cloud.backend_of(group).why_cannot_stop(group)):
        hint = f"`tpuvm down {name}` ends the bill, and `tpuvm up {name}` makes it again (`tpuvm image save` first)"
        raise BadInput(f"cannot {verb} {target.title}: {why}", hint=hint)
    deadline = target.clock.monotonic() + _SECONDS
    try:
        with target.events.phase(verb.capitalize()):
            for _ in polls(_SECONDS, clock=target.clock):
                locks.raise_if_cancelled(name)
                if group.dead:
                    raise TpuvmError(f"{target.title} is {group.backend_state}", hint=f"tpuvm up {name}")
                if group.state is goal:
                    return group
                target.events.status(group.name, group.backend_state)
                if group.state is origin:
                    _send(target, call, group)
                look = partial(lookup.refresh, target.cloud, group)
                refreshed = outages.retry(
                    look, target.events, target.clock, seconds=deadline - target.clock.monotonic()
                )
                if refreshed is None:
                    raise TpuvmError(f"{target.title} is gone", hint=f"tpuvm up {name}")
                group = refreshed
    except KeyboardInterrupt:
        raise Interrupted("interrupted", left=cost.what_is_left(target.cloud, target.ref)[0]) from None
    raise TpuvmError(f"{target.title} is not {goal.name} after {_SECONDS // 60} min", hint=f"tpuvm status {name}")


def _send(target: Target, call: Callable[[Group], None], group: Group) -> None:
    try:
        call(group)
    except CloudError as error:
        if error.kind in NO_CAPACITY:
            raise NoCapacity(error.message, hint="try again later") from error
        if error.kind not in OUTAGES:
            raise
        outages.warn(target.events, error)


def stop(target: Target, shared: bool) -> Group:
    def send(group: Group) -> None:
        target.cloud.backend_of(group).stop(group)

    with locks.holding(target.spec.name, "stop", target.events):
        group = _change_state(target, "stop", State.READY, State.STOPPED, send, shared=shared)
        if not target.displaced:
            recoveries.call_off(target.name)  # Not before: a job whose slice runs on keeps its recovery.
    if route := target.known_route():
        fleet_of(target, route).close()
    return group


def start(target: Target, shared: bool) -> Group:
    """Returns when SSH works, as the address may have changed."""
    restart = Restart(target.cloud, target.spec, target.events, target.clock)
    with locks.holding(target.spec.name, "start", target.events):
        group = _change_state(target, "start", State.STOPPED, State.READY, restart.begin, shared=shared)
        renewed_late = restart.finish(group)
    if renewed_late:
        group = require_ready(target, lookup.refresh(target.cloud, group))
    if target.known_route() or renewed_late:
        with target.events.phase("SSH"):
            login = find_login(target, group.first.metadata, register=False)
            fleet, seen = reach(target, group, login, partial(observe, holders=False), target.spec.boot_timeout)
            if renewed_late:  # The workers booted with the old lifetime.
                safeguards.enforce_deadlines(fleet, group, seen, target.events)
    return group
