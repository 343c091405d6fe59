"""The small Compute Engine VMs that run a queue or a recovery in place of the user's machine."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from provision.cloud.failures import CloudError, Kind, unless_missing
from provision.cloud.gce.client import GceClient, Json, last_part, metadata_items, metadata_of
from provision.cloud.group import MANAGED, OWNER_LABEL
from provision.cloud.model import network_path
from provision.cloud.states import State
from provision.state.usage import Usage

LABEL = "tpuvm-controller"  # Its value is the name of the queue or the slice.
PURPOSE_KEY = "tpuvm-controller"
NAME_ENDING = "-controller"
MACHINE_TYPE = "e2-small"
_IMAGE = "projects/debian-cloud/global/images/family/debian-12"
_DISK_GB = 20
# List prices in us-central1, in USD an hour.
_MACHINE_PRICE = 0.0168
_DISK_PRICE = 0.001
_ADDRESS_PRICE = 0.005
_LONGEST_NAME = 63
_METADATA_TRIES = 4
_KEY_TYPES = ("ssh-ed25519", "ecdsa-sha2-nistp256", "ssh-rsa")
_STATES = {
    "PENDING": State.CREATING,
    "PROVISIONING": State.CREATING,
    "STAGING": State.CREATING,
    "REPAIRING": State.CREATING,
    "RUNNING": State.READY,
    "PENDING_STOP": State.STOPPING,
    "STOPPING": State.STOPPING,
    "DEPROVISIONING": State.STOPPING,
    "SUSPENDING": State.STOPPING,
    "SUSPENDED": State.STOPPED,
    "STOPPED": State.STOPPED,
    "TERMINATED": State.STOPPED,
}


def vm_name(name: str) -> str:
    if len(name + NAME_ENDING) > _LONGEST_NAME:
        name = f"{name[:43]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    return name + NAME_ENDING


def hourly_price(*, external_ip: bool) -> float:
    return round(_MACHINE_PRICE + _DISK_PRICE + (_ADDRESS_PRICE if external_ip else 0), 4)


@dataclass(frozen=True)
class ControllerOrder:
    serves: str
    zone: str
    network: str
    subnetwork: str | None
    external_ip: bool
    service_account: str | None
    labels: dict[str, str]
    tags: list[str]
    metadata: dict[str, str]
    ends_at: datetime


@dataclass(frozen=True)
class ControllerVm:
    name: str
    serves: str  # This is the name of the queue or the slice.
    zone: str
    id: str
    state: State
    backend_state: str
    owner: str
    network: str
    internal_ip: str
    external_ip: str | None
    service_account: str
    tags: list[str]
    metadata: dict[str, str]
    created: datetime
    ends_at: datetime | None

    @property
    def purpose(self) -> dict[str, Any]:
        """What its creator wrote down for machines that know nothing else of it."""
        try:
            return dict(json.loads(self.metadata[PURPOSE_KEY]))
        except (KeyError, ValueError, TypeError):
            return {}

    @property
    def hourly_price(self) -> float:
        return hourly_price(external_ip=self.external_ip is not None)

    def describe(self) -> str:
        return f"the controller {self.name} in {self.zone}"

    def usage(self, project: str, *, local: bool) -> Usage:
        return Usage(
            name=self.name,
            id=self.id,
            project=project,
            zone=self.zone,
            local=local,
            owner=self.owner,
            type=MACHINE_TYPE,
            tier="on-demand",
            hourly_price=self.hourly_price,
            created=self.created.timestamp(),
            deadline=self.ends_at.timestamp() if self.ends_at else None,
            is_tpu=False,
        )


def instance_body(order: ControllerOrder) -> Json:
    interface: Json = {"network": order.network}
    if order.subnetwork:
        interface["subnetwork"] = order.subnetwork
    if order.external_ip:
        interface["accessConfigs"] = [{"name": "external-nat", "type": "ONE_TO_ONE_NAT"}]
    labels = {**order.labels, LABEL: order.serves}
    disk = {
        "diskSizeGb": str(_DISK_GB),
        "diskType": f"zones/{order.zone}/diskTypes/pd-standard",
        "sourceImage": _IMAGE,
        "labels": labels,
    }
    account = {
        "email": order.service_account or "default",
        "scopes": ["https://www.googleapis.com/auth/cloud-platform"],
    }
    return {
        "name": vm_name(order.serves),
        "machineType": f"zones/{order.zone}/machineTypes/{MACHINE_TYPE}",
        "disks": [{"boot": True, "autoDelete": True, "initializeParams": disk}],
        "networkInterfaces": [interface],
        "serviceAccounts": [account],
        # A duration would count again from each start, and a time does not.
        "scheduling": {
            "automaticRestart": True,
            "instanceTerminationAction": "DELETE",
            "terminationTime": order.ends_at.isoformat(timespec="seconds"),
        },
        "shieldedInstanceConfig": {"enableSecureBoot": True, "enableVtpm": True, "enableIntegrityMonitoring": True},
        "labels": labels,
        "tags": {"items": order.tags},
        "metadata": {"items": metadata_items({**order.metadata, "enable-guest-attributes": "TRUE"})},
    }


def _is_controller(instance: Json) -> bool:
    labels = instance.get("labels", {})
    return MANAGED.items() <= labels.items() and LABEL in labels


def vm_from(instance: Json, project: str) -> ControllerVm:
    interface, labels = instance["networkInterfaces"][0], instance["labels"]
    ends_at = instance.get("scheduling", {}).get("terminationTime")
    return ControllerVm(
        name=instance["name"],
        serves=labels[LABEL],
        zone=last_part(instance["zone"]),
        id=str(instance["id"]),
        state=_STATES.get(instance.get("status", ""), State.UNKNOWN),
        backend_state=instance.get("status", ""),
        owner=labels.get(OWNER_LABEL, ""),
        network=network_path(interface["network"], project),
        internal_ip=interface.get("networkIP", ""),
        external_ip=next((access.get("natIP") for access in interface.get("accessConfigs", [])), None),
        service_account=next((account["email"] for account in instance.get("serviceAccounts", [])), ""),
        tags=instance.get("tags", {}).get("items", []),
        metadata=metadata_of(instance),
        created=datetime.fromisoformat(instance["creationTimestamp"]),
        ends_at=datetime.fromisoformat(ends_at) if ends_at else None,
    )


class ControllerVms:
    def __init__(self, client: GceClient, project: str) -> None:
        self._client = client
        self._project = project

    def find(self, serves: str | None = None) -> tuple[list[ControllerVm], list[str]]:
        """Those for this name, or all, oldest first; and the zones that did not answer."""
        label = f"labels.{LABEL}={serves}" if serves else f"labels.{LABEL}:*"
        instances, silent = self._client.everywhere("instances", filter=label)
        found = [vm_from(instance, self._project) for instance in instances if _is_controller(instance)]
        return sorted(found, key=lambda vm: (vm.created, vm.zone)), silent

    def get(self, zone: str, serves: str) -> ControllerVm | None:
        instance = self._client.instance(zone, vm_name(serves))
        return vm_from(instance, self._project) if instance and _is_controller(instance) else None

    def refresh(self, vm: ControllerVm) -> ControllerVm | None:
        """None once it is gone, even if another has taken its name."""
        now = self.get(vm.zone, vm.serves)
        return now if now and now.id == vm.id else None

    def create(self, order: ControllerOrder) -> None:
        self._client.insert_instance(order.zone, instance_body(order))

    def delete(self, vm: ControllerVm) -> None:
        if self.refresh(vm):
            unless_missing(lambda: self._client.delete_instance(vm.zone, vm.name))

    def change_metadata(self, vm: ControllerVm, change: Callable[[dict[str, str]], dict[str, str]]) -> None:
        for tries_left in reversed(range(_METADATA_TRIES)):
            instance = self._client.instance(vm.zone, vm.name)
            if instance is None or (wanted := change(metadata_of(instance))) == metadata_of(instance):
                return
            body = {"items": metadata_items(wanted), "fingerprint": instance["metadata"]["fingerprint"]}
            try:
                return self._client.change("instances", "setMetadata", zone=vm.zone, instance=vm.name, body=body)
            except CloudError as error:
                # Somebody else's change makes the fingerprint stale.
                if not tries_left or error.kind not in (Kind.REFUSED, Kind.BUSY):
                    raise

    def host_key(self, vm: ControllerVm) -> tuple[str | None, bool]:
        """The key that it has published, if any, and whether a policy keeps it from publishing one."""
        keys = self._client.host_keys(vm.zone, vm.name)
        if keys is None:
            return None, True
        return next((f"{kind} {keys[kind]}" for kind in _KEY_TYPES if keys.get(kind)), None), False
