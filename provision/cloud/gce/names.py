"""Compute Engine's names and resource paths."""

import hashlib
import uuid

INSTANCES, GROUPS = "instances", "instanceGroupManagers"
TEMPLATES, POLICIES = "instanceTemplates", "resourcePolicies"


def region_of(zone: str) -> str:
    return zone.rpartition("-")[0]


def zonal(project: str, zone: str, collection: str, name: str) -> str:
    return f"projects/{project}/zones/{zone}/{collection}/{name}"


def regional(project: str, zone: str, collection: str, name: str) -> str:
    return f"projects/{project}/regions/{region_of(zone)}/{collection}/{name}"


def path_of(link: str) -> str:
    """A URL's path from `projects/` on."""
    _, found, rest = link.partition("projects/")
    return f"projects/{rest}" if found else link


def within_project(link: str) -> str:
    """What follows the project, which one link may give by its id and another by its number."""
    path = path_of(link)
    return path.split("/", 2)[2] if path.startswith("projects/") else path


def worker_base(name: str) -> str:
    """A pod's VMs have this name, a hyphen and a number. Google allows it 52 characters."""
    if len(name) > 50:  # Two long names may differ only at their ends.
        name = f"{name[:41]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    return f"{name}-w"


def new_part_name(name: str) -> str:
    """A template cannot be changed, so each try has its own, under a name that nobody else's can have."""
    return f"tpuvm-{name[:48]}-{uuid.uuid4().hex[:8]}"
