"""Create and delete a slice's resources. A pod's template, policy and group are made and removed as one thing."""

import contextlib

from provision.cloud import parallel
from provision.cloud.failures import OUTAGES, CloudError, Kind
from provision.cloud.gce import bodies, inventory, messages, names, states
from provision.cloud.gce.client import GceClient, Json, last_part
from provision.cloud.gce.marks import Mark
from provision.cloud.model import Leftover, Order
from provision.cloud.states import State
from provision.polling import polls

_PENDING_SECONDS = 60
_REGIONAL = {
    names.TEMPLATES: ("regionInstanceTemplates", "instanceTemplate"),
    names.POLICIES: ("resourcePolicies", "resourcePolicy"),
}


def create_host(client: GceClient, project: str, order: Order) -> None:
    try:
        operation = client.begin(names.INSTANCES, "insert", zone=order.zone, body=bodies.instance(order, project))
        if not (order.tier == "flex-start" and _is_pending(client, order, operation)):
            client.wait(operation)
    except CloudError as error:
        if error.kind is Kind.EXISTS and (vm := client.instance(order.zone, order.name)) and not messages.is_tpu(vm):
            raise _name_taken(order, "a VM that is no TPU") from error
        raise


def _is_pending(client: GceClient, order: Order, operation: Json) -> bool:
    """The operation of a VM that waits for capacity lasts as long as the wait, which the caller has to be free for."""
    for _ in polls(_PENDING_SECONDS):
        if client.progress(operation).get("status") == "DONE":
            return False
        if vm := client.instance(order.zone, order.name):
            return states.of_instance(vm.get("status", "")) is State.QUEUED
    return False


def create_pod(client: GceClient, project: str, order: Order) -> None:
    """Returns once the group exists, which is before any of its VMs does."""
    region, part_name = names.region_of(order.zone), names.new_part_name(order.name)
    parts = {
        "regionInstanceTemplates": bodies.template(order, project, part_name),
        "resourcePolicies": bodies.policy(order, part_name),
    }
    try:
        for operation in [client.begin(kind, "insert", region=region, body=body) for kind, body in parts.items()]:
            client.wait(operation)
        client.change(names.GROUPS, "insert", zone=order.zone, body=bodies.group(order, project, part_name))
    except CloudError as error:
        if error.kind in OUTAGES:
            raise  # The group may yet appear, and would need its parts.
        there = client.get(names.GROUPS, zone=order.zone, instanceGroupManager=order.name)
        if there and last_part(there.get("instanceTemplate", "")) == part_name:
            if error.kind is Kind.EXISTS:
                return  # A reply was lost, and Google did not recognise the repeat.
            raise
        for collection in _REGIONAL:
            with contextlib.suppress(CloudError):
                delete_part(client, names.regional(project, order.zone, collection, part_name))
        if error.kind is Kind.EXISTS and there and Mark.of(there) is None:
            raise _name_taken(order, "an instance group that tpuvm did not make") from error
        raise
    # An earlier try may have been killed. Its parts go only now, when no other `up` can still make this group of them.
    with contextlib.suppress(CloudError):
        for leftover in _parts_of_name(client, order.name, order.zone):
            if last_part(leftover.path) != part_name and leftover.owner == Mark.for_order(order).owner:
                delete_part(client, leftover.path)


def _name_taken(order: Order, by: str) -> CloudError:
    return CloudError(Kind.REFUSED, f"The name {order.name} is taken by {by}.", "give the slice another name")


def _parts_of_name(client: GceClient, name: str, zone: str) -> list[Leftover]:
    listed = parallel.each(lambda kind: client.items(kind[0], region=names.region_of(zone)), _REGIONAL.values())
    ours = inventory.leftovers([part for parts in listed for part in parts])
    return [part for part in ours if (part.name, part.zone) == (name, zone)]


def delete_pod(client: GceClient, zone: str, name: str) -> None:
    """The group takes its VMs and their boot disks with it. A template or policy goes only if it is ours."""
    parts = _parts_of_name(client, name, zone)
    client.change(names.GROUPS, "delete", zone=zone, instanceGroupManager=name)
    for part in parts:
        # The bill has ended, and whatever resists is listed as a leftover for the caller to delete or report.
        with contextlib.suppress(CloudError):
            delete_part(client, part.path)


def delete_part(client: GceClient, path: str) -> None:
    """One that a group has come to use is no leftover, and stays."""
    *_, region, kind, name = path.split("/")
    collection, parameter = _REGIONAL[kind]
    try:
        client.change(collection, "delete", region=region, **{parameter: name})
    except CloudError as error:
        if error.kind not in (Kind.NOT_FOUND, Kind.IN_USE):
            raise
