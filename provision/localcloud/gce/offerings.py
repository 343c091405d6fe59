"""What a project can look up before it makes a VM: zones, machine types, images and reservations."""

from ..refusals import Json
from ..server import Call, Route
from ..world import COMPUTE, World
from . import errors
from .machine_types import MACHINE_TYPES, OLDER_TPU_IMAGES, TPU7X_IMAGES, MachineType
from .resources import PROJECT, ZONE, common_fields, enter, last_part, region_of

_RELEASE = "-v20261101"
_PUBLIC_FAMILIES = {
    "ubuntu-os-accelerator-images": (TPU7X_IMAGES, OLDER_TPU_IMAGES),
    "ubuntu-os-cloud": ("ubuntu-2204-lts", "ubuntu-2404-lts-amd64", "ubuntu-minimal-2404-lts-amd64"),
    "debian-cloud": ("debian-12", "debian-13"),
}


def get_zone(call: Call, project: str, zone: str) -> Json:
    path = enter(call.world, "compute.zones.get", f"projects/{project}/zones/{zone}")
    region = f"{COMPUTE}projects/{project}/regions/{region_of(zone)}"
    return {"kind": "compute#zone", "name": zone, "status": "UP", "region": region, "selfLink": COMPUTE + path}


def offered(world: World, zone: str, name: str) -> MachineType | None:
    found = MACHINE_TYPES.get(name)
    return None if found and found.family and world.conditions.zones.get(zone) == "no-type" else found


def get_machine_type(call: Call, project: str, zone: str, name: str) -> Json:
    path = enter(call.world, "compute.machineTypes.get", f"projects/{project}/zones/{zone}/machineTypes/{name}")
    found = offered(call.world, zone, name)
    if not found:
        raise errors.not_found(path)
    sizes = {"guestCpus": found.cpus, "memoryMb": found.memory_gb * 1024}
    return {**common_fields(call.world, "machineType", path), **sizes, "zone": zone}


def image(world: World, path: str) -> Json:
    """Find an image, or a family's latest. Outside Google's projects, any name exists unless it is `missing`."""
    project, name = path.split("/")[1], last_part(path)
    is_family = "/family/" in path or "/imageFamilyViews/" in path
    family = name if is_family else name.removesuffix(_RELEASE)
    is_public = project in _PUBLIC_FAMILIES
    unknown = is_public and (family not in _PUBLIC_FAMILIES[project] or (family == name and not is_family))
    if unknown or name in world.conditions.missing:
        raise errors.not_found(path)
    image_path = f"projects/{project}/global/images/{name + _RELEASE if is_family else name}"
    found = {**common_fields(world, "image", image_path), "status": "READY", "diskSizeGb": "10"}
    return {**found, "family": family} if is_family or is_public else found


def has_drivers(found: Json, machine_type: MachineType) -> bool:
    """A user's own image is taken to be built on the right one of Google's."""
    project = found["selfLink"].removeprefix(COMPUTE).split("/")[1]
    return project not in _PUBLIC_FAMILIES or found["family"] == machine_type.image_family


def get_image(call: Call, project: str, rest: str) -> Json:
    return image(call.world, f"projects/{project}/global/images/{rest}")


def get_family_view(call: Call, project: str, zone: str, family: str) -> Json:
    return {"image": image(call.world, f"projects/{project}/global/images/family/{family}")}


def get_reservation(call: Call, project: str, zone: str, name: str) -> Json:
    path = enter(call.world, "compute.reservations.get", f"projects/{project}/zones/{zone}/reservations/{name}")
    if name in call.world.conditions.missing:
        raise errors.not_found(path)
    return {**common_fields(call.world, "reservation", path), "status": "READY", "specificReservationRequired": True}


ROUTES: list[Route] = [
    ("GET", ZONE, get_zone),
    ("GET", ZONE + "/machineTypes/([^/]+)", get_machine_type),
    ("GET", ZONE + "/imageFamilyViews/([^/]+)", get_family_view),
    ("GET", PROJECT + "/global/images/((?:family/)?[^/]+)", get_image),
    ("GET", ZONE + "/reservations/([^/]+)", get_reservation),
]
