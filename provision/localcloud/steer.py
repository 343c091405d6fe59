"""Calls that Google does not have: they inject failures, and show what was asked."""

import dataclasses

from . import power, refusals, storage
from .conditions import Conditions
from .harsh import Harsh
from .nodes import preempt_node
from .refusals import Json, Refusal
from .server import Call, Route
from .world import COMPUTE, Node


def _nodes(call: Call) -> list[Node]:
    """The nodes with this id, or of the queued resource with this id."""
    name = call.body["name"]
    found = [
        node
        for node in call.world.nodes.values()
        if name in (node.name.rpartition("/")[2], node.body.get("queuedResource", "").rpartition("/")[2])
    ]
    if not found:
        raise Refusal("NOT_FOUND", f"the local cloud has no slice named {name!r}")
    return found


def set_conditions(call: Call) -> Json:
    refusals.only_fields(call.body, {field.name for field in dataclasses.fields(Conditions)}, "the conditions")
    call.world.conditions = dataclasses.replace(call.world.conditions, **call.body)
    return dataclasses.asdict(call.world.conditions)


def set_capacity(call: Call) -> Json:
    if call.body["condition"] not in refusals.CONDITIONS:
        raise refusals.not_modelled(f"the condition {call.body['condition']!r}")
    call.world.conditions.zones[call.body["zone"]] = call.body["condition"]
    return {}


def add_network(call: Call) -> Json:
    call.world.project(call.body["project"]).networks.add(call.body["name"])
    return {}


def add_disk(call: Call) -> Json:
    project, zone, name = call.body["project"], call.body["zone"], call.body["name"]
    disk_type = f"{COMPUTE}projects/{project}/zones/{zone}/diskTypes/{call.body['type']}"
    call.world.project(project).disks[f"{zone}/{name}"] = {"name": name, "type": disk_type, "status": "READY"}
    return {}


def set_bucket(call: Call) -> Json:
    refusals.only_fields(call.body, {"name", "location", "data_locations", "user", "workers"}, "a bucket")
    return storage.set_bucket(call.world, call.body)


def set_project_metadata(call: Call) -> Json:
    call.world.project(call.body["project"]).metadata = call.body["metadata"]
    return {}


def preempt(call: Call) -> Json:
    nodes = _nodes(call)
    if any(node.busy for node in nodes):
        raise Refusal("ABORTED", f"an operation is running on {call.body['name']!r}; try again in a moment")
    for node in nodes:
        preempt_node(call.world, node, call.body.get("state"))
    return {}


def set_harsh(call: Call) -> Json:
    """Inject transient faults into every call from now on. Returns the conditions that the `seed` chose."""
    world = call.world
    world.harsh = Harsh(int(call.body["seed"]))
    world.conditions = world.harsh.worsen(world.conditions)
    return dataclasses.asdict(world.conditions)


def set_fields(call: Call) -> Json:
    """Overwrite what GET shows of a node: a state or a field that only the service can set."""
    for node in _nodes(call):
        node.body.update(call.body["fields"])
    return {}


def wipe(call: Call) -> Json:
    node = _nodes(call)[0]
    call.world.spawn(power.wipe(call.world, node, node.machines[call.body["worker"]]))
    return {}


def reboot(call: Call) -> Json:
    node = _nodes(call)[0]
    call.world.spawn(power.reboot(call.world, node, [node.machines[call.body["worker"]]]))
    return {}


def shut_down(call: Call) -> Json:
    """Power one worker off in good order. The others are told nothing, and `reboot` brings it back."""
    node = _nodes(call)[0]
    power.shut_down(call.world, [node.machines[call.body["worker"]]])
    return {}


def set_worker(call: Call) -> Json:
    """Set what Google knows of a worker: the `host_key` that it has published, and its `preempted` metadata key."""
    refusals.only_fields(call.body, {"name", "worker", "host_key", "preempted"}, "a worker")
    machine = _nodes(call)[0].machines[call.body["worker"]]
    machine.published_key = call.body.get("host_key", machine.published_key)
    machine.preempted = call.body.get("preempted", machine.preempted)
    return {}


def drop_links(call: Call) -> Json:
    """Break a worker's connections and leave its processes. With `impostor`, it then shows an unpublished key."""
    node = _nodes(call)[0]
    machine = node.machines[call.body["worker"]]
    if call.body.get("impostor"):
        machine.replace_host_key()
    for connection in list(machine.connections):
        connection.abort()
    return {}


def add_fault(call: Call) -> Json:
    """Apply an `action` (refuse, hang-up, stall, gather) to calls that `match`, before or `after` doing them."""
    call.world.faults.append({"match": "", "skip": 0, "times": 1, **call.body})
    return {}


def expire_tokens(call: Call) -> Json:
    call.world.issued_tokens = dict.fromkeys(call.world.issued_tokens, 0)
    return {}


def clear_faults(call: Call) -> Json:
    call.world.faults.clear()
    return {}


def inspect(call: Call) -> Json:
    world = call.world
    return {
        "calls": world.calls,
        "storage_calls": world.storage_calls,
        "nodes": [node.body for node in world.nodes.values()],
        "requests": [request.body for request in world.requests.values()],
        "rules": [rule for project in world.projects.values() for rule in project.firewalls.values()],
        "bytes_from_outside": sum(m.bytes_from_outside() for n in world.nodes.values() for m in n.machines),
        "tokens_issued": len(world.issued_tokens),
        "workers": {
            node.name.rpartition("/")[2]: [
                {
                    "root": str(m.root),
                    "hostname": m.hostname,
                    "internal_ip": m.internal_ip,
                    "logins": m.logins,
                    "variables": m.declared,
                }
                for m in node.machines
            ]
            for node in world.nodes.values()
        },
    }


def stop(call: Call) -> Json:
    call.world.stopping.set()
    return {}


ROUTES: list[Route] = [
    ("POST", f"/local/{action}", handler)
    for action, handler in {
        "conditions": set_conditions,
        "capacity": set_capacity,
        "network": add_network,
        "disk": add_disk,
        "bucket": set_bucket,
        "project-metadata": set_project_metadata,
        "preempt": preempt,
        "fields": set_fields,
        "wipe": wipe,
        "reboot": reboot,
        "shutdown": shut_down,
        "worker": set_worker,
        "drop-links": drop_links,
        "harsh": set_harsh,
        "fault": add_fault,
        "clear-faults": clear_faults,
        "expire-tokens": expire_tokens,
        "inspect": inspect,
        "stop": stop,
    }.items()
]
