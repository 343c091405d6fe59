"""What follows when one API cannot be listed. One that is off holds nothing; any other may hold anything."""

from provision.catalog.backends import TITLES
from provision.cloud.failures import CloudError, Kind
from provision.cloud.model import Inventory
from provision.context.ref import SliceRef
from provision.events import Events

_LASTING = (Kind.API_DISABLED, Kind.FORBIDDEN)


def hidden(inventory: Inventory) -> dict[str, CloudError]:
    """The back ends that may hold slices which the inventory lacks."""
    return {backend: error for backend, error in inventory.unseen.items() if error.kind is not Kind.API_DISABLED}


def describe(backend: str, error: CloudError) -> str:
    return f"slices on {TITLES.get(backend, backend)} cannot be listed ({error.kind.value})"


def warn(events: Events, inventory: Inventory, consequence: str) -> None:
    for backend, error in hidden(inventory).items():
        events.warning(f"The {describe(backend, error)}, so {consequence}. {' '.join(error.message.split())}")


def require_bound(ref: SliceRef, inventory: Inventory) -> None:
    """Nothing can be said of a name while the API that it is bound to is out of sight."""
    if ref.bound_backend and (error := inventory.unseen.get(ref.bound_backend)):
        message = f"{describe(ref.bound_backend, error)}, and {ref.title} was last there. {error.message}"
        raise CloudError(error.kind, message, error.hint)


def raise_passing_failure(inventory: Inventory) -> None:
    """Finding nothing proves nothing during an outage, and a later look will tell."""
    for error in inventory.unseen.values():
        if error.kind not in _LASTING:
            raise error


def report_for_listing(events: Events, inventory: Inventory) -> None:
    """Say what a list of all slices lacks. An empty one is not given at all during an outage."""
    if not (inventory.slices or inventory.requests):
        raise_passing_failure(inventory)
        for backend, error in inventory.unseen.items():
            if error.kind is Kind.API_DISABLED:
                events.notice(f"The project has not enabled {TITLES.get(backend, backend)}: {error.hint}")
    warn(events, inventory, "they are missing here")
