"""Give many workers the same bytes, crossing the laptop's uplink once."""

import os
from typing import Any

from provision.events import Events
from provision.ssh.fleet import TRANSFER_SECONDS, Fleet, Payload
from provision.text import format_workers

_CHEAP_BYTES = 256_000  # all copies together; so little arrives sooner than a second hop would
_FAN_OUT = 8  # sshd starts to refuse at ten logins at once
_SHARING_THE_UPLINK = 4


def deliver(
    fleet: Fleet, indexes: list[int], content: Payload, size: int, events: Events, verb: str, **arguments: Any
) -> dict[int, Any]:
    """Call the verb on each worker with this as its payload."""
    if len(indexes) == 1 or size * len(indexes) <= _CHEAP_BYTES:
        return fleet.ask(verb, indexes, payload=content, timeout=TRANSFER_SECONDS, **arguments)
    name = os.urandom(8).hex()
    try:
        _spread(fleet, indexes, name, content, size, events)
        return fleet.ask(verb, indexes, parcel=name, timeout=TRANSFER_SECONDS, **arguments)
    finally:
        fleet.attempt(lambda index: fleet.call(index, "parcels.discard", timeout=10, name=name), indexes)


def _spread(fleet: Fleet, indexes: list[int], name: str, content: Payload, size: int, events: Events) -> None:
    def from_here(index: int) -> None:
        events.worker(index, f"receiving {size / 1e6:,.1f} MB")
        fleet.call(index, "parcels.store", content, TRANSFER_SECONDS, name=name)

    def from_peer(index: int) -> str:
        events.worker(index, "copying from another worker")
        return str(fleet.call(index, "parcels.fetch", timeout=TRANSFER_SECONDS, name=name, source=sources[index]))

    from_here(indexes[0])
    having, lacking = indexes[:1], indexes[1:]
    while lacking:
        sources = dict(zip(lacking, having * _FAN_OUT, strict=False))
        failed = {index: why for index, why in fleet.each(from_peer, sources).items() if why}
        having, lacking = [*having, *sources], lacking[len(sources) :]
        if failed:
            cut_off = [*failed, *lacking] if len(failed) == len(sources) else list(failed)
            events.warning(
                f"Sending to {format_workers(cut_off)} from this machine, as the copy between workers failed "
                f"({next(iter(failed.values()))}). `tpuvm doctor {fleet.name}` may tell why."
            )
            fleet.each(from_here, cut_off, _SHARING_THE_UPLINK)
            lacking = [index for index in lacking if index not in cut_off]
