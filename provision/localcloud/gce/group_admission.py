"""Check a requested managed instance group as the service does."""

import re

from ..refusals import Json, not_modelled, only_fields
from ..world import COMPUTE, World
from . import admission, capacity, errors, scheduling, templates
from .machine_types import MACHINE_TYPES
from .model import Group
from .resources import check_description, check_name, common_fields, find, fingerprint, region_of, require, resolve

_FIELDS = {
    "name",
    "description",
    "zone",
    "baseInstanceName",
    "instanceTemplate",
    "targetSize",
    "targetSizePolicy",
    "instanceLifecyclePolicy",
    "resourcePolicies",
}
# The second form ends in one # for each digit of a VM's number, and may give the first number.
BASE_NAME = re.compile(r"[a-z][-a-z0-9]{0,57}|(?P<stem>[a-z][-a-z0-9]{0,51})-(?P<digits>#{1,10})(\[(?P<first>\d+)])?")


def new_group(world: World, project: str, zone: str, asked: Json) -> Group:
    only_fields(asked, _FIELDS, "a managed instance group")
    for field in ("name", "instanceTemplate", "targetSize"):
        if field not in asked:
            raise errors.required(field)
    check_description(asked)
    name = check_name(asked["name"])
    base_name = asked.get("baseInstanceName", name[:58])
    if not BASE_NAME.fullmatch(base_name):
        raise errors.invalid("baseInstanceName", base_name, "At most 58 characters, or 52 before a -### suffix.")
    pattern = f"(?:{templates.TEMPLATE_SCOPES})/instanceTemplates/[^/]+"
    template_path = resolve(asked["instanceTemplate"], project, "instanceTemplate", pattern)
    properties = _usable(world, world.engine.templates, template_path, zone, "instanceTemplate")["properties"]
    require(world, "compute.instanceTemplates.useReadOnly", template_path)
    path = f"projects/{project}/zones/{zone}/instanceGroupManagers/{name}"
    body = {
        **asked,
        **common_fields(world, "instanceGroupManager", path),
        "baseInstanceName": base_name,
        "instanceTemplate": COMPUTE + template_path,
        "instanceGroup": f"{COMPUTE}projects/{project}/zones/{zone}/instanceGroups/{name}",
        "fingerprint": fingerprint(),
    }
    topology = None
    if policies := asked.get("resourcePolicies"):
        only_fields(policies, {"workloadPolicy"}, "resourcePolicies")
        field = "resourcePolicies.workloadPolicy"
        policy_path = resolve(policies["workloadPolicy"], project, field, "regions/[^/]+/resourcePolicies/[^/]+")
        policy = _usable(world, world.engine.policies, policy_path, zone, field)
        topology = policy["workloadPolicy"]["acceleratorTopology"]
        body["resourcePolicies"] = {"workloadPolicy": COMPUTE + policy_path}
    group = Group(project, zone, MACHINE_TYPES[properties["machineType"]], body, properties, topology)
    _check_policies(group)
    check_size(group, int(asked["targetSize"]))
    _check_vms(world, group)
    return group


def _usable(world: World, held: dict[str, Json], path: str, zone: str, field: str) -> Json:
    if "/regions/" in path and path.split("/")[3] != region_of(zone):
        raise errors.invalid(field, path, f"It must be in the region of the group, {region_of(zone)}.")
    if path in world.engine.unready:
        raise errors.not_ready(path)
    return find(held, path)


def _check_policies(group: Group) -> None:
    mode = group.body.get("targetSizePolicy", {}).get("mode", "INDIVIDUAL")
    action = group.body.get("instanceLifecyclePolicy", {}).get("defaultActionOnFailure", "REPAIR")
    if group.topology and mode != "BULK":
        why = "MIGs with TPU accelerator topology require BULK mode in target size policy."
        raise errors.invalid("targetSizePolicy.mode", mode, why)
    if mode == "BULK" and action != "DO_NOTHING":
        raise errors.invalid("instanceLifecyclePolicy.defaultActionOnFailure", action, "BULK mode needs DO_NOTHING.")
    if action != "DO_NOTHING":
        raise not_modelled("a group that repairs its VMs")


def check_size(group: Group, size: int) -> None:
    if not 0 <= size <= 2000:
        raise errors.invalid("targetSize", size, "Must be between 0 and 2000.")
    if not group.topology:
        return
    hosts = group.machine_type.hosts(group.topology)
    if hosts is None:
        why = f"The accelerator topology is not supported by machine type {group.machine_type.name}."
        raise errors.invalid("resourcePolicies.workloadPolicy", group.topology, why)
    if size not in (0, hosts):
        raise errors.invalid("targetSize", size, f"The topology {group.topology} takes exactly {hosts} VMs, or none.")


def _check_vms(world: World, group: Group) -> None:
    """The service tries the template in the group's zone before it accepts the group."""
    request = templates.instance_request(group.properties, group.zone, group.name)
    sample = admission.new_instance(world, group.project, group.zone, request)
    admission.check_caller(world, sample)
    scheduling.check_in_group(sample.body["scheduling"])
    if any(not disk["boot"] and disk["mode"] != "READ_ONLY" for disk in sample.body["disks"]):
        raise errors.invalid("instanceTemplate", group.body["instanceTemplate"], "A shared disk must be READ_ONLY.")
    capacity.admit(world, sample)
