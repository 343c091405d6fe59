"""`SliceBackend` on Compute Engine. It has no requests apart from slices: the group or instance itself waits."""

import re
from collections.abc import Callable

from provision.catalog.accelerators import all_types
from provision.cloud import parallel
from provision.cloud.failures import CloudError, Kind
from provision.cloud.gce import changes, history, inventory, lifecycle, names
from provision.cloud.gce.client import GceClient
from provision.cloud.group import Group
from provision.cloud.model import (
    COMPUTE_ENGINE,
    GuestFacts,
    Inventory,
    Leftover,
    Order,
    SelfDeletePlan,
    Slice,
    SliceUpdate,
)
from provision.cloud.states import EndReason

_NO_STOP = "Compute Engine cannot stop or start a TPU VM"


class GceBackend:
    name = COMPUTE_ENGINE

    def __init__(self, project: str, client: Callable[[], GceClient]) -> None:
        self._project = project
        self._client = client  # It needs a login, so it is made for the first call.

    def inventory(self, zone: str | None = None) -> Inventory:
        return inventory.read(self._client(), self._project, zone)

    def offers(self, zone: str, accelerator: str) -> bool:
        known = all_types().get(accelerator)
        if known is None or self.name not in known.backends:
            return False
        return self._client().get("machineTypes", zone=zone, machineType=known.machine_type) is not None

    def create(self, order: Order) -> None:
        if order.count > 1:
            raise CloudError(Kind.REFUSED, "Compute Engine has no multislice")
        create = lifecycle.create_pod if order.accelerator.is_pod else lifecycle.create_host
        create(self._client(), self._project, order)

    def delete(self, group: Group) -> None:
        if group.first.is_instance_group:
            lifecycle.delete_pod(self._client(), group.zone, group.name)
        else:
            self._client().delete_instance(group.zone, group.name)

    def delete_leftover(self, leftover: Leftover) -> None:
        lifecycle.delete_part(self._client(), leftover.path)

    def why_cannot_delete_yet(self, group: Group) -> str | None:
        return None

    def delete_command(self, group: Group) -> str:
        kind = "instance-groups managed" if group.first.is_instance_group else "instances"
        return f"gcloud compute {kind} delete {group.name} --zone {group.zone}"

    def stop(self, group: Group) -> None:
        raise CloudError(Kind.REFUSED, _NO_STOP)

    def start(self, group: Group) -> None:
        raise CloudError(Kind.REFUSED, _NO_STOP)

    def why_cannot_stop(self, group: Group) -> str | None:
        return _NO_STOP

    def update(self, target: Slice, update: SliceUpdate) -> None:
        changes.apply(self._client(), target, update)

    def guest_facts(self, target: Slice) -> list[GuestFacts] | None:
        client = self._client()
        published = parallel.each(lambda worker: client.host_keys(target.zone, worker.instance), target.workers)
        # gcloud leaves guest attributes off, so an adopted VM that has published nothing is not worth waiting for.
        if not any(published) and target.metadata.get("enable-guest-attributes", "").upper() != "TRUE":
            return None
        facts = []
        for worker, keys in zip(target.workers, published, strict=True):
            if keys is None:
                return None
            # Anything on the worker can write this, and it goes into our SSH files.
            key = keys.get("ssh-ed25519", "").strip().rpartition(" ")[2]
            is_key = re.fullmatch(r"[A-Za-z0-9+/=]{40,}", key)
            facts.append(GuestFacts(f"ssh-ed25519 {key}" if is_key else None, worker.instance))
        return facts

    def end_reason_from_history(self, zone: str, name: str) -> EndReason | None:
        return history.end_reason_of_name(history.read(self._client(), zone, name, names.worker_base(name)), name)

    def self_delete_plan(self, subject: Group | Order) -> SelfDeletePlan:
        is_group = subject.first.is_instance_group if isinstance(subject, Group) else subject.accelerator.is_pod
        collection = names.GROUPS if is_group else names.INSTANCES
        return SelfDeletePlan(self.name, [names.zonal(self._project, subject.zone, collection, subject.name)])
