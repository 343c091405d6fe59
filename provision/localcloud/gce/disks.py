"""Disks, and which of them a VM can attach."""

from ..refusals import Json, only_fields
from ..server import Call, Route
from ..world import COMPUTE, World
from . import errors, lists
from .machine_types import MachineType
from .model import Instance
from .operations import begin, once
from .resources import ZONE, check_labels, check_name, common_fields, enter, find, fingerprint, last_part, resolve

_DISK = ZONE + "/disks/([^/]+)"


def new_disk(world: World, path: str, disk_type: str, size_gb: int, labels: dict[str, str] | None = None) -> Json:
    return {
        **common_fields(world, "disk", path),
        "type": f"{COMPUTE}{path.rpartition('/disks/')[0]}/diskTypes/{disk_type}",
        "sizeGb": str(size_gb),
        "status": "READY",
        "labelFingerprint": fingerprint(),
        **({"labels": check_labels(labels)} if labels else {}),
    }


def _attachments(world: World, path: str) -> list[tuple[Instance, Json]]:
    instances = world.engine.instances.values()
    return [(one, entry) for one in instances for entry in one.body["disks"] if entry["source"] == COMPUTE + path]


def shown(world: World, path: str) -> Json:
    users = [instance.body["selfLink"] for instance, _ in _attachments(world, path)]
    return {**find(world.engine.disks, path), **({"users": users} if users else {})}


def attachment(world: World, project: str, zone: str, machine_type: MachineType, asked: Json, index: int) -> Json:
    """Check the request to attach an existing disk, and return its entry in the instance's `disks`."""
    only_fields(asked, {"source", "deviceName", "mode", "autoDelete", "boot", "type"}, "an attached disk")
    path = resolve(asked["source"], project, "disks.source", "zones/[^/]+/disks/[^/]+")
    if path.split("/")[3] != zone:
        raise errors.invalid("disks.source", asked["source"], "The disk must be in the zone of the instance.")
    disk_type, mode = last_part(find(world.engine.disks, path)["type"]), asked.get("mode", "READ_WRITE")
    check_type(machine_type, disk_type, boot=False)
    if mode == "READ_ONLY" and disk_type == "hyperdisk-balanced":
        raise errors.unsupported("hyperdisk-balanced disk type cannot be attached in read-only mode.")
    for user, entry in _attachments(world, path):
        if "READ_WRITE" in (mode, entry["mode"]):
            raise errors.in_use("disk", path, user.path)
    return {**entry_for(path, asked, index), "mode": mode, "boot": False}


def entry_for(path: str, asked: Json, index: int) -> Json:
    return {
        "kind": "compute#attachedDisk",
        "type": "PERSISTENT",
        "source": COMPUTE + path,
        "deviceName": asked.get("deviceName", f"persistent-disk-{index}"),
        "index": index,
        "autoDelete": asked.get("autoDelete", False),
    }


def check_type(machine_type: MachineType, disk_type: str, *, boot: bool) -> None:
    if disk_type not in machine_type.disk_types(boot=boot):
        raise errors.unsupported(f"{disk_type} disk type cannot be used by {machine_type.name} machine type.")


def _path(call: Call, project: str, zone: str, name: str, verb: str) -> str:
    return enter(call.world, f"compute.disks.{verb}", f"projects/{project}/zones/{zone}/disks/{name}")


def insert(call: Call, project: str, zone: str) -> Json:
    only_fields(call.body, {"name", "type", "sizeGb", "labels"}, "a disk")
    path = _path(call, project, zone, check_name(call.body["name"]), "create")
    if path in call.world.engine.disks:
        raise errors.already_exists(path)
    asked_type = call.body.get("type", f"zones/{zone}/diskTypes/pd-standard")
    disk_type = last_part(resolve(asked_type, project, "type", f"zones/{zone}/diskTypes/[^/]+"))
    disk = new_disk(call.world, path, disk_type, int(call.body.get("sizeGb", 500)), call.body.get("labels"))
    call.world.engine.disks[path] = disk
    return begin(call, disk, "insert")


def get(call: Call, project: str, zone: str, name: str) -> Json:
    return shown(call.world, _path(call, project, zone, name, "get"))


def delete(call: Call, project: str, zone: str, name: str) -> Json:
    path = _path(call, project, zone, name, "delete")
    disk = find(call.world.engine.disks, path)
    for user, _ in _attachments(call.world, path):
        raise errors.in_use("disk", path, user.path)
    del call.world.engine.disks[path]
    return begin(call, disk, "delete")


ROUTES: list[Route] = [
    ("POST", ZONE + "/disks", once(insert)),
    ("GET", _DISK, get),
    ("DELETE", _DISK, once(delete)),
    *lists.routes("disks", "zones/[^/]+", lambda world: {path: shown(world, path) for path in world.engine.disks}),
]
