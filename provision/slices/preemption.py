"""Find out whether a spot slice that has gone silent was preempted. The API can go on saying READY for minutes."""

from provision.context.target import Target
from provision.polling import polls
from provision.slices import lookup, outages
from provision.slices.lookup import Group
from provision.ssh.failures import Unreachable
from provision.ssh.fleet import Fleet
from provision.text import format_workers

_LAG_SECONDS = 180


def settled_state(target: Target, group: Group, fleet: Fleet) -> Group | None:
    """The slice after a failure on its workers: once they all answer, it is no longer READY, or the lag is over."""
    for _ in polls(_LAG_SECONDS, first=1):
        now = outages.retry(target, lambda: lookup.refresh(target, group), seconds=_LAG_SECONDS)
        if now is None or now.state != "READY" or not now.preemptible:
            break
        try:
            fleet.ask("state.ping")
            break
        except Unreachable as error:
            fleet.close(error.causes)
            silent = format_workers(error.causes)
            target.events.notice(f"No answer from {silent}. Waiting up to 3 min to see whether it is a preemption.")
            target.events.status(group.name, f"READY, but no answer from {silent}")
    return now
