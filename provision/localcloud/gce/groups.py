"""Compute Engine's calls on managed instance groups."""

from collections import Counter

from ..refusals import Json, not_modelled, only_fields
from ..server import Call, Route
from ..world import COMPUTE, World
from . import errors, group_admission, group_lifecycle, lifecycle, lists
from .model import Group, Instance
from .operations import begin, once
from .resources import ZONE, check_name, enter, find, timestamp

_GROUP = ZONE + "/instanceGroupManagers/([^/]+)"


def _find(call: Call, project: str, zone: str, name: str, verb: str) -> Group:
    path = f"projects/{project}/zones/{zone}/instanceGroupManagers/{name}"
    return find(call.world.engine.groups, enter(call.world, f"compute.instanceGroupManagers.{verb}", path))


def _find_ready(call: Call, project: str, zone: str, name: str, verb: str) -> Group:
    group = _find(call, project, zone, name, verb)
    if group.busy:
        raise errors.not_ready(group.path)
    return group


def _action(instance: Instance) -> str:
    if instance.deleting:
        return "DELETING"
    return "CREATING" if instance.status in ("PENDING", "PROVISIONING", "STAGING") else "NONE"


def shown(world: World, group: Group) -> Json:
    filling = group.filling is not None and not group.filling.done()
    actions = Counter(_action(instance).lower() for instance in group.instances)
    if not group.instances and group.state == "ACTIVATING":
        actions["creating"] = group.body["targetSize"]
    status: Json = {"isStable": not (filling or group.busy or actions["deleting"])}
    if group.body.get("targetSizePolicy", {}).get("mode") == "BULK":
        status["bulkInstanceOperation"] = {"inProgress": filling}
        if group.obstacle:
            reasons: Json = {"errors": [group.obstacle]}
            check = {"error": reasons} if world.conditions.progress_errors_nested else reasons
            status["bulkInstanceOperation"]["lastProgressCheck"] = {**check, "timestamp": timestamp()}
    if group.topology and (group.body["targetSize"] or group.instances):
        applied: Json = {"acceleratorTopology": group.topology, "state": group.state}
        if group.failure:
            applied["stateDetails"] = {"error": {"errors": [group.failure]}}
        status["appliedAcceleratorTopologies"] = [applied]
    current = {action: actions[action] for action in ("none", "creating", "deleting")}
    return {**group.body, "status": status, "currentActions": current}


def _grow(call: Call, group: Group, operation_type: str, names: list[str]) -> Json:
    group.busy, group.state, group.failure = True, "ACTIVATING", None
    group.body["targetSize"] = len(names)

    async def accept() -> None:
        group.busy = False
        group_lifecycle.fill(call.world, group, names)

    return begin(call, group.body, f"compute.instanceGroupManagers.{operation_type}", accept())


def insert(call: Call, project: str, zone: str) -> Json:
    path = f"projects/{project}/zones/{zone}/instanceGroupManagers/{call.body.get('name')}"
    enter(call.world, "compute.instanceGroupManagers.create", path)
    group = group_admission.new_group(call.world, project, zone, call.body)
    if path in call.world.engine.groups:
        raise errors.already_exists(path)
    call.world.engine.groups[path] = group
    return _grow(call, group, "insert", group_lifecycle.instance_names(group, int(call.body["targetSize"])))


def get(call: Call, project: str, zone: str, name: str) -> Json:
    return shown(call.world, _find(call, project, zone, name, "get"))


def delete(call: Call, project: str, zone: str, name: str) -> Json:
    group = _find_ready(call, project, zone, name, "delete")
    group.busy = True
    group_lifecycle.empty(call.world, group)

    async def remove() -> None:
        await lifecycle.settled(group.instances)
        del call.world.engine.groups[group.path]

    return begin(call, group.body, "compute.instanceGroupManagers.delete", remove())


def _check_empty(group: Group, size: int) -> None:
    group_admission.check_size(group, size)
    if group.body["targetSize"]:
        raise not_modelled("adding VMs to a group whose size is not 0")
    if group.instances:
        raise errors.not_ready(group.path)


def resize(call: Call, project: str, zone: str, name: str) -> Json:
    group, size = _find_ready(call, project, zone, name, "update"), int(call.query["size"])
    if size == 0:
        group_lifecycle.empty(call.world, group)
    elif size != group.body["targetSize"]:
        _check_empty(group, size)
        return _grow(call, group, "resize", group_lifecycle.instance_names(group, size))
    return begin(call, group.body, "compute.instanceGroupManagers.resize")


def create_instances(call: Call, project: str, zone: str, name: str) -> Json:
    group = _find_ready(call, project, zone, name, "update")
    for asked in call.body["instances"]:
        only_fields(asked, {"name"}, "an instance of a group")
    names = sorted({check_name(asked["name"], "instances.name") for asked in call.body["instances"]})
    _check_empty(group, len(names))
    return _grow(call, group, "createInstances", names)


def list_managed_instances(call: Call, project: str, zone: str, name: str) -> Json:
    group = _find(call, project, zone, name, "list")
    attempt = {"lastAttempt": {"errors": {"errors": [group.obstacle]}}} if group.obstacle else {}
    managed = [
        {
            "name": instance.name,
            "instance": instance.body["selfLink"],
            "id": instance.body["id"],
            "instanceStatus": instance.status,
            "currentAction": _action(instance),
            "version": {"instanceTemplate": group.body["instanceTemplate"]},
            **attempt,
        }
        for instance in group.instances
    ]
    # Unless a group opts into pages, this call gives all its VMs at once.
    return {"managedInstances": managed} if managed else {}


def list_errors(call: Call, project: str, zone: str, name: str) -> Json:
    return call.page("items", _find(call, project, zone, name, "list").errors[::-1], "maxResults")


def refuse_change(call: Call, project: str, zone: str, name: str, method: str = "patch") -> Json:
    if not _find(call, project, zone, name, "update").topology:
        raise not_modelled(f"{method} on a group")
    if method == "resizeRequests":
        raise errors.unsupported("Creating resize requests for managed instance group with TPU is not allowed.")
    raise errors.unsupported(f"{method} is not supported for a managed instance group with an accelerator topology.")


def _managers(world: World) -> dict[str, Json]:
    return {path: shown(world, group) for path, group in world.engine.groups.items()}


def _instance_groups(world: World) -> dict[str, Json]:
    """gcloud reads a group's present size from the plain instance group that is behind it."""
    return {
        group.body["instanceGroup"].removeprefix(COMPUTE): {
            "kind": "compute#instanceGroup",
            "name": group.name,
            "zone": group.body["zone"],
            "selfLink": group.body["instanceGroup"],
            "size": len(group.instances),
        }
        for group in world.engine.groups.values()
    }


_CHANGES = "resizeRequests|deleteInstances|abandonInstances|recreateInstances|setInstanceTemplate|st(?:op|art)Instances"
ROUTES: list[Route] = [
    ("POST", ZONE + "/instanceGroupManagers", once(insert)),
    ("GET", _GROUP, get),
    ("DELETE", _GROUP, once(delete)),
    ("POST", _GROUP + "/resize", once(resize)),
    ("POST", _GROUP + "/createInstances", once(create_instances)),
    ("POST", _GROUP + "/listManagedInstances", list_managed_instances),
    ("GET", _GROUP + "/listErrors", list_errors),
    ("PATCH", _GROUP, refuse_change),
    ("POST", f"{_GROUP}/({_CHANGES})", refuse_change),
    *lists.routes("instanceGroupManagers", "zones/[^/]+", _managers),
    *lists.routes("instanceGroups", "zones/[^/]+", _instance_groups),
    *lists.routes("autoscalers", "zones/[^/]+", lambda world: {}),
]
