"""What workers have published about themselves, which may be late, blocked or wrong."""

import time

import asyncssh

from . import refusals
from .machines import Machine
from .refusals import Json, Refusal
from .world import Node, World


def published_key(world: World, machine: Machine) -> str | None:
    mode, key = world.conditions.guest_attributes, machine.published_key
    if not key or mode == "never":
        return None
    first_asked = world.host_keys_asked.setdefault(key, time.monotonic())
    is_late = time.monotonic() - first_asked < world.conditions.host_key_delay
    if mode == "differs" or (mode == "stale" and is_late):
        if key not in world.other_host_keys:
            other = asyncssh.generate_private_key("ssh-ed25519").export_public_key()
            world.other_host_keys[key] = other.decode().split()[1]
        return world.other_host_keys[key]
    return None if is_late else key


def read(world: World, node: Node, query: Json) -> Json:
    conditions = world.conditions
    if conditions.guest_attributes == "blocked":
        raise Refusal("FAILED_PRECONDITION", "Constraint constraints/compute.disableGuestAttributesAccess violated.")
    wanted = [int(index) for index in query.get("workerIds", []) if index] or range(len(node.machines))
    if any(index >= len(node.machines) for index in wanted):
        raise refusals.invalid("no such worker")
    machines = [node.machines[index] for index in wanted]
    keys = [published_key(world, machine) for machine in machines]
    if None in keys and conditions.unpublished_status:
        message = 'Cloud TPU received an invalid argument. The "GuestAttributes" value "" was not found.'
        raise Refusal(conditions.unpublished_status, message)
    path = query.get("queryPath", "")
    entries = []
    for machine, key in zip(machines, keys, strict=True):
        items = [{"namespace": "deviceInfo", "key": "hostname", "value": machine.hostname}]
        if key:
            items.append({"namespace": "hostkeys", "key": "ssh-ed25519", "value": key})
        items = [item for item in items if f"{item['namespace']}/{item['key']}".startswith(path)]
        entries.append({"queryPath": path, "queryValue": {"items": items}})
    return {"guestAttributes": entries}
