"""Keep a slice's workers in the TPU's own order where the API does not show it. Names say nothing of that order."""

import dataclasses

from provision.cloud.group import Group
from provision.cloud.model import Slice
from provision.ssh import routes


def machines(one: Slice) -> list[str]:
    """A name for each worker that no other machine will ever have."""
    return [
        f"gce-{worker.instance_id}" if worker.instance_id else f"tpu-{one.id}-{index}"
        for index, worker in enumerate(one.workers)
    ]


def in_order(group: Group, ordered_machines: list[str]) -> Group:
    """The group with its workers in this order, or as it is if they are other machines."""
    by_machine = dict(zip(machines(group.first), group.first.workers, strict=True))
    if by_machine.keys() != set(ordered_machines):
        return group
    workers = [by_machine[machine] for machine in ordered_machines]
    return dataclasses.replace(group, slices=[dataclasses.replace(group.first, workers=workers, workers_numbered=True)])


def as_learnt(group: Group) -> Group:
    """Use the order that the workers once told this machine, which its route to them keeps."""
    route = None if group.first.workers_numbered else routes.load(group.name)
    if route is None or not route.place:
        return group
    return in_order(group, [host.machine for host in route.hosts])
