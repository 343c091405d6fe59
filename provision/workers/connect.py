"""Commands on a slice that is up. With a known route they need no cloud until something fails."""

from collections.abc import Callable
from typing import Any, TypeVar

from provision.context.target import Target
from provision.errors import BadInput
from provision.spec import locate, names
from provision.ssh.failures import Unreachable
from provision.ssh.fleet import Fleet

T = TypeVar("T")
Seen = dict[int, dict[str, Any]]


def _check_name(target: Target) -> None:
    try:
        names.check_name(target.name)
    except BadInput as fault:
        if target.named:
            raise
        raise BadInput(f"{locate.name_source(target.config)}: {fault.message}") from None


def on_workers(target: Target, work: Callable[[Fleet], T]) -> tuple[Fleet, T]:
    """`work` must be safe to repeat."""
    _check_name(target)
    if route := target.known_route():
        fleet = Fleet(target.name, route)
        try:
            return fleet, work(fleet)
        except Unreachable as error:
            fleet.close(error.causes)
    from provision.workers.reconnect import reach_again

    return reach_again(target, work)


def connected(target: Target) -> Fleet:
    return on_workers(target, lambda fleet: fleet.ask("state.ping"))[0]


def observe(fleet: Fleet, folder: str | None = None, holders: bool = True) -> Seen:
    return fleet.ask("state.observe", folder=folder, holders=holders)
