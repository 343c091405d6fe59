"""The TPU API's calls on queued resources, and the life of one."""

import asyncio
import math
import time
from datetime import datetime

from . import admission, nodes, power, refusals
from .locations import EMPTY, LOCATION, admit, begin, enter, listing, shown
from .refusals import Json, Refusal
from .server import Call, Route
from .world import Node, QueuedRequest, World, free_port, now

_REQUEST = LOCATION + r"/queuedResources/([^/:]+)"
_FLEX_FIELDS = ("provisioningModel", "runDuration")
_FLEX_FAMILIES = ("v5litepod", "v5p", "v6e")
_DELETABLE = ("ACCEPTED", "WAITING_FOR_RESOURCES", "SUSPENDED", "FAILED")


def _find(call: Call, project: str, zone: str, request_id: str, verb: str) -> QueuedRequest:
    name = f"{enter(call, project, zone, f'tpu.nodes.{verb}')}/queuedResources/{request_id}"
    if name not in call.world.requests:
        raise refusals.not_found(name)
    return call.world.requests[name]


def _seconds(duration: str) -> float:
    return float(duration.removesuffix("s"))


def _check_flex_start(call: Call) -> None:
    body = call.body
    given = [field for field in _FLEX_FIELDS if field in body]
    if not given:
        return
    if not call.alpha:
        message = f"Invalid JSON payload received. Unknown name \"{given[0]}\" at 'queued_resource': Cannot find field."
        raise Refusal("INVALID_ARGUMENT", message)
    if body.get("provisioningModel") != "FLEX_START":
        raise refusals.not_modelled("a provisioningModel other than FLEX_START, or a runDuration without it")
    if {"spot", "guaranteed", "reservationName"} & set(body):
        raise refusals.invalid("FLEX_START cannot be combined with spot or a reservation")
    refusals.only_fields(body.get("runDuration", {}), {"maxRunDuration"}, "runDuration")
    if not 0 < _seconds(body.get("runDuration", {}).get("maxRunDuration", "0s")) <= 7 * 86400:
        raise refusals.invalid("FLEX_START needs a max_run_duration of at most 7 days")


def _has_expired(node: Node) -> bool:
    ends = node.body["schedulingConfig"].get("terminationTimestamp")
    return bool(ends) and datetime.fromisoformat(ends).timestamp() <= time.time()


def _node_ids(spec: Json, request_id: str, *, alpha: bool) -> list[str]:
    field = "multiNodeParams" if alpha else "multisliceParams"
    refusals.only_fields(spec, {"parent", "node", "nodeId", field}, "a nodeSpec")
    if field not in spec:
        return [spec["nodeId"]]
    parameters = spec[field]
    if "nodeId" in spec or parameters["nodeCount"] < 2:
        raise refusals.invalid("multislice takes a node count above 1 and no node id")
    return [f"{parameters.get('nodeIdPrefix') or request_id}-{index}" for index in range(parameters["nodeCount"])]


def create(call: Call, project: str, zone: str) -> Json:
    world, body = call.world, call.body
    location = enter(call, project, zone, "tpu.nodes.create")
    if repeated := world.answered.get(call.query.get("requestId", "")):
        return repeated
    _check_flex_start(call)
    refusals.only_fields(
        body, {*_FLEX_FIELDS, "name", "tpu", "spot", "guaranteed", "reservationName", "queueingPolicy"}, "a request"
    )
    refusals.only_fields(body.get("queueingPolicy", {}), {"validUntilDuration"}, "queueingPolicy")
    name = f"{location}/queuedResources/{call.query['queuedResourceId']}"
    if name in world.requests:
        raise refusals.already_exists(name)
    (spec,) = body["tpu"]["nodeSpec"]
    if spec["parent"] != location:
        raise refusals.invalid("a node's parent must be the location of its queued resource")
    if any(spec["node"].get("schedulingConfig", {}).values()):
        raise refusals.invalid("the tier goes on the queued resource, not on its node")
    node_ids = _node_ids(spec, call.query["queuedResourceId"], alpha=call.alpha)
    planned = [admission.new_node(world, project, zone, node_id, spec["node"]) for node_id in node_ids]
    if len(planned) > 1 and planned[0].hardware.family in ("v2", "v3"):
        raise refusals.invalid("multislice needs v4 or later")
    flex_start = "runDuration" in body
    if flex_start and planned[0].hardware.family not in _FLEX_FAMILIES:
        raise refusals.invalid(f"FLEX_START is not supported for {planned[0].hardware.type}")
    if (reservation := body.get("reservationName", "")).rpartition("/")[2] in world.conditions.missing:
        raise refusals.not_found(reservation)
    if world.conditions.zones.get(zone) == "no-queue":
        raise refusals.no_queue(planned[0].hardware.type, zone)
    admit(world, project, zone, planned[0].hardware, len(planned), flex_start or "spot" in body)
    for node in planned:
        if node.name in world.nodes:
            raise refusals.already_exists(node.name)
        node.body.update(queuedResource=name, schedulingConfig={"spot": True} if "spot" in body else {})
        if len(planned) > 1:
            node.body["multisliceNode"] = True
    specs = [{"parent": location, "nodeId": node_id, "node": spec["node"]} for node_id in node_ids]
    created = now(world.conditions.clock_offset)
    stored = {**body, "name": name, "createTime": created, "tpu": {"nodeSpec": specs}, "state": {"state": "CREATING"}}
    request = world.requests[name] = QueuedRequest(project, zone, planned[0].hardware, stored)

    async def accept() -> Json:
        await world.step()
        request.body["state"] = {"state": "ACCEPTED"}
        request.life = world.spawn(_live(world, request, planned))
        return {"@type": "type.googleapis.com/google.cloud.tpu.v2.QueuedResource", **request.body}

    return begin(call, name, "create", accept())


async def _live(world: World, request: QueuedRequest, planned: list[Node]) -> None:
    async def advance(state: str) -> None:
        request.body["state"] = {"state": state}
        await world.step()

    def fail(refusal: Refusal) -> None:
        failure = {"error": refusal.in_operation()}
        request.body["state"] = {"state": "FAILED", "stateInitiator": "SERVICE", "failedData": failure}

    duration = request.body.get("queueingPolicy", {}).get("validUntilDuration")
    expiry = time.monotonic() + _seconds(duration) if duration else math.inf
    await world.step()
    await advance("WAITING_FOR_RESOURCES")
    while world.conditions.zones.get(request.zone) == "none":
        if time.monotonic() > expiry:
            return fail(Refusal("DEADLINE_EXCEEDED", "The queued resource expired before capacity was found"))
        await asyncio.sleep(0.05)
    world.nodes.update({node.name: node for node in planned})
    for node in planned:
        node.busy = True
        node.body["createTime"] = now(world.conditions.clock_offset)
    await advance("PROVISIONING")
    if refusal := refusals.later(world.conditions.zones.get(request.zone, "normal"), request.zone):
        await advance("SUSPENDING")
        await _remove_nodes(world, request)
        return fail(refusal)
    coordinator_port = free_port()
    for node in planned:
        if run := request.body.get("runDuration"):
            node.body["schedulingConfig"]["terminationTimestamp"] = now(_seconds(run["maxRunDuration"]))
        await power.boot(world, node, coordinator_port)
        node.busy = False
    request.body["state"] = {"state": "ACTIVE"}

    def ended_by_google() -> bool:
        return any(node.body["state"] == "PREEMPTED" or _has_expired(node) for node in planned)

    while all(node.name in world.nodes for node in planned) and not ended_by_google():
        await asyncio.sleep(0.05)
    initiator = "SERVICE" if ended_by_google() else "USER"
    request.body["state"] = {"state": "SUSPENDING", "stateInitiator": initiator}
    await world.step()
    await _remove_nodes(world, request)
    request.body["state"] = {"state": "SUSPENDED", "stateInitiator": initiator}


async def _remove_nodes(world: World, request: QueuedRequest) -> None:
    for name in request.node_names():
        node = world.nodes.get(name)
        if node and node.body.get("queuedResource") == request.body["name"]:
            await nodes.remove(world, node)


def delete(call: Call, project: str, zone: str, request_id: str) -> Json:
    world = call.world
    if repeated := world.answered.get(call.query.get("requestId", "")):
        return repeated
    request = _find(call, project, zone, request_id, "delete")
    forced = call.query.get("force", "").lower() == "true" and request.state == "ACTIVE"
    if request.state not in _DELETABLE and not forced:
        message = f"DeleteQueuedResource is not supported when state is {request.state}"
        raise Refusal("FAILED_PRECONDITION", f"{message} (must be one of [{' '.join(_DELETABLE)}])")
    if request.life:
        request.life.cancel()
    request.body["state"] = {"state": "DELETING"}

    async def remove() -> Json:
        await world.step()
        await _remove_nodes(world, request)
        world.requests.pop(request.body["name"], None)
        return EMPTY

    return begin(call, request.body["name"], "delete", remove())


def reset(call: Call, project: str, zone: str, request_id: str) -> Json:
    world, request = call.world, _find(call, project, zone, request_id, "update")
    if request.state != "ACTIVE":
        raise Refusal("FAILED_PRECONDITION", f"ResetQueuedResource is not supported when state is {request.state}")

    async def reboot() -> Json:
        for node in filter(None, map(world.nodes.get, request.node_names())):
            await power.reboot(world, node, node.machines)
        return {"@type": "type.googleapis.com/google.cloud.tpu.v2.QueuedResource", **request.body}

    return begin(call, request.body["name"], "reset", reboot())


def list_requests(call: Call, project: str, zone: str) -> Json:
    return listing(call, project, zone, "queuedResources", call.world.requests.values())


ROUTES: list[Route] = [
    ("POST", LOCATION + "/queuedResources", create),
    ("GET", LOCATION + "/queuedResources", list_requests),
    (
        "GET",
        _REQUEST,
        lambda call, project, zone, request_id: shown(call, _find(call, project, zone, request_id, "get")),
    ),
    ("DELETE", _REQUEST, delete),
    ("POST", _REQUEST + ":reset", reset),
]
