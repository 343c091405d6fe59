"""`SliceBackend` on the Cloud TPU API. A slice is a node, and a request is a queued resource."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from provision.cloud import parallel
from provision.cloud.config import CloudConfig
from provision.cloud.group import Group
from provision.cloud.model import TPU_API, GuestFacts, Inventory, Leftover, Order, SelfDeletePlan, Slice, SliceUpdate
from provision.cloud.states import EndReason
from provision.cloud.tpu_api import names, states

if TYPE_CHECKING:
    from provision.cloud.tpu_api.client import TpuClient

_ALL_ZONES = "-"


class TpuApiBackend:
    name = TPU_API

    def __init__(self, project: str, credentials: Callable[[], Any], config: CloudConfig) -> None:
        self._project = project
        self._credentials = credentials
        self._config = config

    @functools.cached_property
    def client(self) -> "TpuClient":
        """Google's library is slow to import and needs a login, so it is loaded for the first call."""
        with parallel.LOADING:
            from provision.cloud.tpu_api.client import TpuClient

            return TpuClient(self._project, self._credentials(), self._config)

    def inventory(self, zone: str | None = None) -> Inventory:
        return self.client.inventory(zone or _ALL_ZONES)

    def offers(self, zone: str, accelerator: str) -> bool:
        return self.client.offers(zone, accelerator)

    def create(self, order: Order) -> None:
        if order.queued:
            self.client.create_request(order)
        else:
            self.client.create_node(order)

    def delete(self, group: Group) -> None:
        if group.request:
            self.client.delete_request(group.request)
        else:
            self.client.delete_node(group.first)

    def delete_leftover(self, leftover: Leftover) -> None:
        raise ValueError(f"the TPU API lists no leftovers, so {leftover.path} is not one of its own")

    def why_cannot_delete_yet(self, group: Group) -> str | None:
        if group.request and group.request.shown_state in states.UNDELETABLE_REQUEST:
            return f"{group.request.shown_state}, which Google cannot cancel"
        return None

    def delete_command(self, group: Group) -> str:
        if group.request:
            return f"gcloud compute tpus queued-resources delete {group.request.name} --zone {group.zone}"
        return f"gcloud compute tpus tpu-vm delete {group.name} --zone {group.zone}"

    def stop(self, group: Group) -> None:
        self.client.stop_node(group.first)

    def start(self, group: Group) -> None:
        self.client.start_node(group.first)

    def why_cannot_stop(self, group: Group) -> str | None:
        if group.request:
            return "Google cannot stop or start a slice that came from a queued resource"
        if group.accelerator and group.accelerator.is_pod:
            return "Google cannot stop or start a pod, only a slice of one host"
        if group.preemptible:
            return f"Google cannot start a {group.first.tier} slice again once it has stopped"
        return None

    def update(self, target: Slice, update: SliceUpdate) -> None:
        self.client.update_node(target, update)

    def guest_facts(self, target: Slice) -> list[GuestFacts] | None:
        return self.client.guest_facts(target)

    def end_reason_from_history(self, zone: str, name: str) -> EndReason | None:
        return states.end_reason_from_operations(self.client.operation_verbs(zone, name))

    def self_delete_plan(self, subject: Group | Order) -> SelfDeletePlan:
        nodes = [names.node(self._project, subject.zone, name) for name in subject.slice_names]
        return SelfDeletePlan(self.name, nodes)
