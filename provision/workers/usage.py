"""An answer from the workers shows that their slice was still running, which later dates its loss for `cost`."""

from provision.state import usage
from provision.state.usage import Mark, Usage
from provision.workers.access import SliceAccess


def leads_to(access: SliceAccess, machine: str) -> bool:
    route = access.known_route()
    return route is not None and any(host.machine == machine for host in route.hosts)


def current_usage(access: SliceAccess) -> Usage | None:
    """The notes on the slice that the name's route leads to, which a colleague may have replaced since."""
    return next((one for one in usage.load(access.ref.name) if leads_to(access, one.machine)), None)


def note_answer(access: SliceAccess, when: float) -> None:
    if current := current_usage(access):
        usage.note(current, Mark.SEEN, when)
