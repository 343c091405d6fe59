"""The TPU API's calls on nodes."""

import asyncio
import re
from collections.abc import Coroutine
from typing import Any

from . import admission, guest_attributes, hardware, power, refusals
from .locations import EMPTY, LOCATION, admit, begin, enter, get_operation, list_operations, listing, shown
from .refusals import Json, Refusal
from .server import Call, Route
from .world import Node, World

_NODE = LOCATION + r"/nodes/([^/:]+)"


def _find(call: Call, project: str, zone: str, node_id: str, verb: str) -> Node:
    name = f"{enter(call, project, zone, f'tpu.nodes.{verb}')}/nodes/{node_id}"
    if name not in call.world.nodes:
        raise refusals.not_found(name)
    return call.world.nodes[name]


def _operate(call: Call, node: Node, verb: str, state: str, work: Coroutine[Any, Any, None]) -> Json:
    """Allow one operation at a time on a node, which is in `state` meanwhile."""
    if node.busy:
        work.close()
        raise refusals.busy()
    node.busy = True
    node.body["state"] = state

    async def run() -> Json:
        try:
            await call.world.step()
            await work
        finally:
            node.busy = False
        return EMPTY if verb == "delete" else {"@type": "type.googleapis.com/google.cloud.tpu.v2.Node", **node.body}

    return begin(call, node.name, verb, run())


def create(call: Call, project: str, zone: str) -> Json:
    world = call.world
    enter(call, project, zone, "tpu.nodes.create")
    if "requestId" in call.query:
        raise refusals.invalid("v2 has no requestId on this call")
    node = admission.new_node(world, project, zone, call.query.get("nodeId", ""), call.body)
    if node.name in world.nodes:
        raise refusals.already_exists(node.name)
    spot = bool({"spot", "preemptible"} & set(node.body["schedulingConfig"]))
    admit(world, project, zone, node.hardware, 1, spot)
    world.nodes[node.name] = node

    async def provision() -> None:
        condition = world.conditions.zones.get(zone, "normal")
        if refusal := refusals.later(condition, zone):
            if leftover := {"internal": "TERMINATED", "preempting": "PREEMPTED"}.get(condition):
                node.body["state"] = leftover
            else:
                world.nodes.pop(node.name, None)
            raise refusal
        await power.boot(world, node)

    return _operate(call, node, "create", "CREATING", provision())


def list_nodes(call: Call, project: str, zone: str) -> Json:
    return listing(call, project, zone, "nodes", call.world.nodes.values())


async def remove(world: World, node: Node) -> None:
    await power.destroy(node)
    if world.nodes.get(node.name) is node:
        del world.nodes[node.name]


def preempt_node(world: World, node: Node, state: str | None = None) -> None:
    """Preempt the node. Its workers go at once, and the API shows that after the `preemption_lag`."""
    usual = "PREEMPTED" if "queuedResource" in node.body else world.conditions.preempted_state
    power.preempt(world, node)
    if lag := world.conditions.preemption_lag:
        asyncio.get_running_loop().call_later(lag, _show_preempted, world, node, state or usual)
    else:
        _show_preempted(world, node, state or usual)


def _show_preempted(world: World, node: Node, state: str) -> None:
    if world.nodes.get(node.name) is not node or node.body["state"] == "DELETING":
        return
    if state == "GONE":
        node.body["state"] = "DELETING"
        world.spawn(remove(world, node))
    else:
        node.body["state"] = state


def simulate_maintenance(call: Call, project: str, zone: str, node_id: str) -> Json:
    node = _find(call, project, zone, node_id, "simulateMaintenanceEvent")
    if not {"spot", "preemptible"} & set(node.body["schedulingConfig"]):
        raise refusals.not_modelled("maintenance of a node that is not spot or preemptible")

    async def preempt() -> Json:
        preempt_node(call.world, node)
        return EMPTY

    return begin(call, node.name, "simulateMaintenanceEvent", preempt())


def delete(call: Call, project: str, zone: str, node_id: str) -> Json:
    node = _find(call, project, zone, node_id, "delete")
    return _operate(call, node, "delete", "DELETING", remove(call.world, node))


def update(call: Call, project: str, zone: str, node_id: str) -> Json:
    node = _find(call, project, zone, node_id, "update")
    fields = [re.sub(r"_(\w)", lambda m: m[1].upper(), name) for name in call.query["updateMask"].split(",")]
    refusals.only_fields(dict.fromkeys(fields), {"description", "tags", "labels", "metadata", "dataDisks"}, "an update")
    state = node.body["state"]
    updatable = ("READY", "STOPPED") if call.world.conditions.update_when_stopped else ("READY",)
    if state not in updatable and not node.busy:
        raise refusals.invalid(f"update is not supported while in state {state}")
    changes = {name: call.body.get(name) for name in fields}
    admission.check_labels(changes.get("labels") or {})
    if disks := changes.get("dataDisks"):
        changes["dataDisks"] = [admission.check_disk(call.world, zone, node.hardware, disk) for disk in disks]

    async def replace() -> None:
        for name, value in changes.items():
            node.body.pop(name, None)
            if value:
                node.body[name] = value

    return _operate(call, node, "update", state, replace())


def stop(call: Call, project: str, zone: str, node_id: str) -> Json:
    node = _find(call, project, zone, node_id, "stop")
    if node.hardware.workers > 1:
        raise refusals.invalid('"StopNode" is not supported on pod nodes')
    if "queuedResource" in node.body:
        raise refusals.invalid('"StopNode" is not supported on nodes of a queued resource')
    _require_state(node, "READY", "StopNode")

    async def halt() -> None:
        await power.halt(node.machines)
        node.body["state"] = "STOPPED"

    return _operate(call, node, "stop", "STOPPING", halt())


def start(call: Call, project: str, zone: str, node_id: str) -> Json:
    node = _find(call, project, zone, node_id, "start")
    if {"spot", "preemptible"} & set(node.body["schedulingConfig"]):
        raise refusals.invalid("spot and preemptible nodes cannot be restarted")
    _require_state(node, "STOPPED", "StartNode")
    return _operate(call, node, "start", "STARTING", power.boot(call.world, node))


def _require_state(node: Node, state: str, verb: str) -> None:
    if node.body["state"] != state and not node.busy:
        raise Refusal("FAILED_PRECONDITION", f"{verb} is not supported while in state {node.body['state']}")


def get_guest_attributes(call: Call, project: str, zone: str, node_id: str) -> Json:
    return guest_attributes.read(call.world, _find(call, project, zone, node_id, "get"), call.body)


def get_type(call: Call, project: str, zone: str, type_name: str) -> Json:
    name = f"{enter(call, project, zone, 'tpu.acceleratortypes.get')}/acceleratorTypes/{type_name}"
    if call.world.conditions.zones.get(zone) == "no-type":
        raise refusals.not_found(name)
    config = hardware.requested({"acceleratorType": type_name}, zone).config()
    return {"name": name, "type": type_name, "acceleratorConfigs": [config]}


ROUTES: list[Route] = [
    ("GET", LOCATION + r"/acceleratorTypes/([^/:]+)", get_type),
    ("POST", LOCATION + "/nodes", create),
    ("GET", LOCATION + "/nodes", list_nodes),
    ("GET", _NODE, lambda call, project, zone, node_id: shown(call, _find(call, project, zone, node_id, "get"))),
    ("DELETE", _NODE, delete),
    ("PATCH", _NODE, update),
    ("POST", _NODE + ":stop", stop),
    ("POST", _NODE + ":start", start),
    ("POST", _NODE + ":getGuestAttributes", get_guest_attributes),
    ("POST", _NODE.replace("(?:alpha1)?", "alpha1") + ":simulateMaintenanceEvent", simulate_maintenance),
    ("GET", LOCATION + "/operations", list_operations),
    ("GET", LOCATION + r"/operations/([^/:]+)", get_operation),
]
