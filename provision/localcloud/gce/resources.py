"""What all of Compute Engine's resources share: paths, names, common fields, and access to a project or zone."""

import base64
import re
import secrets
import time
from datetime import datetime, timedelta, timezone
from typing import TypeVar

from ..refusals import Json
from ..world import COMPUTE, World
from . import errors
from .errors import ComputeRefusal

# gcloud 528 offers BULK groups only as an alpha command. Every version answers here as v1 does.
PROJECT = r"/compute/(?:v1|beta|alpha)/projects/([^/]+)"
ZONE = PROJECT + r"/zones/([^/]+)"
NAME = r"[a-z](?:[-a-z0-9]{0,61}[a-z0-9])?"
# gcloud starts its references with the endpoint as it was given, which for this cloud may be a bare host.
_ROOT = r"https?://[^/]+/compute/\w+/|http://127\.0\.0\.1:\d+/"
_PACIFIC = timezone(timedelta(hours=-8))
_Resource = TypeVar("_Resource")


def timestamp(offset: float = 0) -> str:
    """Compute Engine gives its times with a Pacific offset, where the TPU API uses UTC."""
    return datetime.fromtimestamp(time.time() + offset, _PACIFIC).isoformat(timespec="milliseconds")


def fingerprint() -> str:
    return base64.urlsafe_b64encode(secrets.token_bytes(8)).decode()


def region_of(zone: str) -> str:
    return zone.rpartition("-")[0]


def last_part(path: str) -> str:
    return path.rpartition("/")[2]


def scope_of(path: str) -> str:
    """`zones/Z`, `regions/R` or `global`."""
    parts = path.split("/")
    return "global" if parts[2] == "global" else "/".join(parts[2:4])


def scope_field(path: str) -> Json:
    project, scope = path.split("/")[1], scope_of(path)
    return {} if scope == "global" else {scope.partition("s/")[0]: f"{COMPUTE}projects/{project}/{scope}"}


def common_fields(world: World, kind: str, path: str) -> Json:
    return {
        "kind": f"compute#{kind}",
        "id": str(secrets.randbits(62) | 1 << 62),
        "name": last_part(path),
        "creationTimestamp": timestamp(world.conditions.clock_offset),
        "selfLink": COMPUTE + path,
        **scope_field(path),
    }


def resolve(reference: str, project: str, field: str, pattern: str) -> str:
    """The path of what a full or partial URL refers to. `pattern` matches the part after the project."""
    found = re.fullmatch(rf"(?:(?:{_ROOT})?projects/([^/]+)/)?({pattern})", reference)
    if not found:
        raise errors.invalid(field, reference, "The URL is malformed.")
    return f"projects/{found[1] or project}/{found[2]}"


def check_name(name: str, field: str = "name") -> str:
    if not re.fullmatch(NAME, name):
        raise errors.invalid(field, name, f"Must be a match of regex '(?:{NAME})'")
    return name


def check_labels(labels: dict[str, str], field: str = "labels") -> dict[str, str]:
    for key, value in labels.items():
        if not re.fullmatch(r"[a-z][a-z0-9_-]{0,62}", key) or not re.fullmatch(r"[a-z0-9_-]{0,63}", value):
            raise errors.invalid(field, "", f"Label '{key}: {value}' violates format constraints.")
    if len(labels) > 64:
        raise errors.invalid(field, "", "At most 64 labels are allowed.")
    return labels


def check_description(body: Json) -> None:
    if len(body.get("description", "")) > 2048:
        raise errors.invalid("description", body["description"][:40], "Must be at most 2048 characters long.")


def require(world: World, permission: str, path: str) -> None:
    if world.lacks(permission):
        raise ComputeRefusal("forbidden", f"Required '{permission}' permission for '{path}'")


def enter(world: World, permission: str, path: str) -> str:
    """Return the path, if the caller may do this there and its zone answers."""
    require(world, permission, path)
    if found := re.match(r"projects/[^/]+/zones/([^/]+)", path):
        zone = found[1]
        if not re.fullmatch(r"[a-z]+-[a-z]+\d+-\w+", zone):
            raise ComputeRefusal("invalid", f"Invalid value for field 'zone': '{zone}'. Unknown zone.")
        if world.conditions.zones.get(zone) == "closed":
            raise ComputeRefusal("forbidden", f"Permission denied on 'locations/{zone}' (or it may not exist).")
        if zone in world.conditions.unreachable:
            raise ComputeRefusal("backendError", "The service is currently unavailable.")
    return path


def find(held: dict[str, _Resource], path: str) -> _Resource:
    if path not in held:
        raise errors.not_found(path)
    return held[path]
