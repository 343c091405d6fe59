"""`stop` and `start`, where Google allows them."""

from collections.abc import Callable
from functools import partial

from provision.cloud.failures import PASSING, CloudError, Kind
from provision.cloud.model import Slice
from provision.errors import BadInput, Interrupted, NoCapacity, TpuvmError
from provision.lifecycle import billing, deadlines, groups
from provision.lifecycle.addressing import find_login
from provision.lifecycle.grants import grant_fault, outside_grant
from provision.lifecycle.groups import Group
from provision.lifecycle.reaching import reach
from provision.lifecycle.target import Target
from provision.ssh.fleet import Fleet
from provision.state import locks, recoveries
from provision.waiting import polls

_SECONDS = 1800
_MOST_TRIES = 8


def why_not(group: Group) -> str | None:
    if group.request:
        return "Google cannot stop or start a slice that came from a queued resource"
    if group.accelerator and group.accelerator.is_pod:
        return "Google cannot stop or start a pod, only a slice of one host"
    if group.first.tier in ("spot", "preemptible"):
        return f"Google cannot start a {group.first.tier} slice again once it has stopped"
    return None


def _drive(target: Target, verb: str, origin: str, goal: str, call: Callable[[Slice], None], shared: bool) -> Group:
    with locks.holding(target.spec.name, verb, target.events):
        group: Group | None = groups.require(target)
        assert group
        groups.claim(target, group, verb, shared)
        if group.state != goal and (why := why_not(group)):
            name = target.name
            hint = f"`tpuvm down {name}` ends the bill, and `tpuvm up {name}` makes it again (`tpuvm image save` first)"
            raise BadInput(f"cannot {verb} {target.title}: {why}", hint=hint)
        if goal == "READY" and group.accelerator and outside_grant(target.spec, group.accelerator, [group.zone]):
            raise BadInput(grant_fault(target.spec, group.accelerator, [group.zone]))
        if goal == "STOPPED":
            recoveries.call_off(target.name)
        tries = 0
        try:
            with target.events.phase(verb.capitalize()):
                for _ in polls(_SECONDS):
                    if group is None or group.dead:
                        raise TpuvmError(
                            f"{target.title} is {group.state if group else 'gone'}", hint=f"tpuvm up {target.name}"
                        )
                    if group.state == goal:
                        return group
                    target.events.status(group.name, group.state)
                    if group.state == origin:
                        tries += 1
                        _try(call, group.first, last=tries >= _MOST_TRIES)
                    group = groups.refresh(target, group)
        except KeyboardInterrupt:
            raise Interrupted("interrupted", left=billing.what_is_left(target)[0]) from None
    raise TpuvmError(f"{target.title} is not {goal} after {_SECONDS // 60} min", hint=f"tpuvm status {target.name}")


def _try(call: Callable[[Slice], None], one: Slice, last: bool) -> None:
    try:
        call(one)
    except CloudError as error:
        if error.kind in (Kind.STOCKOUT, Kind.QUOTA):
            raise NoCapacity(error.message, hint="try again later") from error
        if last or error.kind not in PASSING:
            raise


def stop(target: Target, shared: bool) -> Group:
    group = _drive(target, "stop", "READY", "STOPPED", target.cloud.tpu.stop, shared)
    if route := target.known_route():
        Fleet(target.name, route).close()
    return group


def start(target: Target, shared: bool) -> Group:
    """Returns when SSH works, as the address may have changed."""
    group = _drive(target, "start", "STOPPED", "READY", partial(deadlines.start_afresh, target.cloud), shared)
    if target.known_route():
        with target.events.phase("SSH"):
            login = find_login(target, group.first.metadata, register=False)
            reach(target, group, login, lambda fleet: fleet.call(0, "state.ping"), target.spec.boot_timeout)
    return group
