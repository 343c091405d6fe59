"""The slices that `inventory` and `ssh-config` are about."""

from provision.lifecycle import exporting
from provision.lifecycle.target import Opener
from provision.lifecycle.working import connected
from provision.ssh.routes import Route


def chosen_routes(opener: Opener, names: tuple[str, ...]) -> dict[str, Route]:
    """Those that are named are reached first, so that their addresses and keys are today's."""
    if not names and (known := exporting.known_routes()):
        return known
    fleets = [connected(opener(name)) for name in names or [None]]
    return {fleet.name: fleet.route for fleet in fleets}
