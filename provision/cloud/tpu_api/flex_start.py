"""Flex-start on the TPU API. Only v2alpha1 has it, and only the discovery-based library knows its fields."""

import dataclasses
import functools
import math
import uuid
from datetime import datetime
from typing import Any

from google.cloud import tpu_v2
from google.protobuf.json_format import MessageToDict

from provision.cloud.discovered import DiscoveredApi
from provision.cloud.failures import CloudError, Kind
from provision.cloud.model import Inventory, Order, QueuedRequest, Slice
from provision.cloud.states import EndReason
from provision.cloud.tpu_api import messages, names

TIER = "flex-start"
_MODEL = "FLEX_START"


def request_body(order: Order, parent: str) -> dict[str, Any]:
    assert order.lifetime_seconds, "flex-start without a lifetime is refused before any order is made"
    body: dict[str, Any] = MessageToDict(tpu_v2.QueuedResource.pb(messages.request_for(order, parent)))
    (node_spec,) = body["tpu"]["nodeSpec"]
    if "multisliceParams" in node_spec:
        node_spec["multiNodeParams"] = node_spec.pop("multisliceParams")  # This is v2alpha1's name for it.
    duration = {"maxRunDuration": f"{math.ceil(order.lifetime_seconds)}s"}
    return {**body, "provisioningModel": _MODEL, "runDuration": duration}


def as_flex_start(request: QueuedRequest) -> QueuedRequest:
    """Google does not preempt flex-start, so a request that it suspends has run out of time."""
    reason = EndReason.EXPIRED if request.end_reason is EndReason.PREEMPTED else request.end_reason
    slices = [dataclasses.replace(one, tier=TIER) for one in request.slices]
    return dataclasses.replace(request, slices=slices, end_reason=reason)


class FlexStartApi(DiscoveredApi):
    @functools.cached_property
    def _locations(self) -> Any:
        endpoint = self._config.endpoint("tpu")
        return self._build("tpu", endpoint and f"{endpoint.rstrip('/')}/", version="v2alpha1").projects().locations()

    def create(self, order: Order) -> str:
        """Returns the name of the operation."""
        parent = names.location(self._project, order.zone)
        request = self._locations.queuedResources().create(
            parent=parent, queuedResourceId=order.name, requestId=str(uuid.uuid4()), body=request_body(order, parent)
        )
        return str(self._execute(request)["name"])

    def mark(self, inventory: Inventory, zone: str) -> Inventory:
        """v2 shows flex-start as on-demand. This gives such requests and their slices their tier and their end."""
        listed = self._by_place("queuedResources", zone)
        places = {place for place, request in listed.items() if request.get("provisioningModel") == _MODEL}
        has_slices = any((one.zone, one.request) in places for one in inventory.slices)
        nodes = self._by_place("nodes", zone) if has_slices else {}

        def marked(one: Slice) -> Slice:
            if (one.zone, one.request) not in places:
                return one
            end = nodes.get((one.zone, one.name), {}).get("schedulingConfig", {}).get("terminationTimestamp")
            ends_at = datetime.fromisoformat(end) if end else None
            return dataclasses.replace(one, tier=TIER, ends_at=ends_at)

        requests = [as_flex_start(one) if (one.zone, one.name) in places else one for one in inventory.requests]
        return dataclasses.replace(inventory, slices=[marked(one) for one in inventory.slices], requests=requests)

    def _by_place(self, kind: str, zone: str) -> dict[tuple[str, str], Any]:
        """Each resource by its zone and name. A project that may not use v2alpha1 has no flex-start slices."""
        try:
            items = self._items(getattr(self._locations, kind)(), kind, parent=names.location(self._project, zone))
        except CloudError as error:
            if error.kind in (Kind.FORBIDDEN, Kind.NOT_FOUND):
                return {}
            raise
        return {(item["name"].split("/")[3], item["name"].split("/")[5]): item for item in items}
