"""Why a slice has stopped or gone. An instance does not say, so the zone's operations are read."""

import re
from dataclasses import dataclass
from datetime import datetime

from provision.cloud.gce import names
from provision.cloud.gce.client import GceClient, Json, last_part
from provision.cloud.states import EndReason

# The earliest here decides, because a preemption or an expiry also shuts the guest down and may delete the VM.
_REASONS = {
    "preempted": EndReason.PREEMPTED,
    "deferredDelete": EndReason.EXPIRED,
    "delete": EndReason.BY_USER,
    "stop": EndReason.BY_USER,
    "guestTerminate": EndReason.BY_USER,
}


@dataclass(frozen=True)
class Event:
    """An operation that has not failed."""

    verb: str
    collection: str
    name: str
    target_id: str
    time: datetime


def events_from(operations: list[Json]) -> list[Event]:
    """The oldest comes first."""
    events = [
        Event(
            verb=operation.get("operationType", "").rpartition(".")[2],
            collection=last_part(operation["targetLink"].rpartition("/")[0]),
            name=last_part(operation["targetLink"]),
            target_id=operation.get("targetId", ""),
            time=datetime.fromisoformat(operation["insertTime"]),
        )
        for operation in operations
        if "error" not in operation and "targetLink" in operation and "insertTime" in operation
    ]
    return sorted(events, key=lambda event: event.time)


def read(client: GceClient, zone: str, name: str, base: str) -> list[Event]:
    """The events of whatever has had this name, and of the VMs that a group has named after `base`."""
    return events_from(client.items("zoneOperations", zone=zone, filter=f'targetLink eq ".*/({name}|{base}-.*)"'))


def of_resource(events: list[Event], collection: str, resource_id: str) -> list[Event]:
    """Names are used again, so only an id ties an event to a resource."""
    return [event for event in events if (event.collection, event.target_id) == (collection, resource_id)]


def of_members(events: list[Event], base: str, since: datetime, ids: dict[str, str]) -> list[Event]:
    """The events of a group's VMs. `ids` has those that are there; the rest are known by name and time alone."""

    def is_member(event: Event) -> bool:
        if event.name in ids:
            return event.target_id == ids[event.name]
        return event.time >= since and re.fullmatch(rf"{re.escape(base)}-[a-z0-9]+", event.name) is not None

    return [event for event in events if event.collection == names.INSTANCES and is_member(event)]


def end_reason(events: list[Event]) -> EndReason | None:
    verbs = {event.verb for event in events}
    return next((reason for verb, reason in _REASONS.items() if verb in verbs), None)


def has_deletion(events: list[Event]) -> bool:
    return any(event.verb in ("delete", "deferredDelete") for event in events)


def end_reason_of_name(events: list[Event], name: str) -> EndReason | None:
    """Why the latest slice of this name has ended, when it may no longer be there to give its id."""
    named = [event for event in events if event.name == name and event.collection in (names.INSTANCES, names.GROUPS)]
    if not named:
        return None
    latest = next((event for event in reversed(named) if event.verb == "insert"), named[-1])
    own = of_resource(named, latest.collection, latest.target_id)
    if latest.collection == names.INSTANCES:
        return end_reason(own)
    of_workers = end_reason(of_members(events, names.worker_base(name), own[0].time, {}))
    # Google never deletes a group, so whoever did meant to end the slice, even if it had been preempted.
    return EndReason.BY_USER if has_deletion(own) and of_workers is not EndReason.EXPIRED else of_workers
