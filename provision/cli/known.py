"""The slices that `inventory` and `ssh-config` are about."""

from provision.context.context import Opener
from provision.ssh.routes import Route
from provision.workers import inventory
from provision.workers.connect import connected


def chosen_routes(opener: Opener, names: tuple[str, ...]) -> dict[str, Route]:
    """Named slices are contacted first, so that their addresses and keys are current."""
    if not names and (known := inventory.known_routes()):
        return known
    fleets = [connected(opener(name)) for name in names or [None]]
    return {fleet.name: fleet.route for fleet in fleets}
