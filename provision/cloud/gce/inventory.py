"""List a project's TPU instances and managed groups as slices, and find our templates and policies that have none."""

from functools import partial

from provision.cloud import parallel
from provision.cloud.failures import CloudError, Kind
from provision.cloud.gce import history, messages, names
from provision.cloud.gce.client import GceClient, Json, last_part
from provision.cloud.gce.history import Event
from provision.cloud.gce.marks import Mark
from provision.cloud.gce.messages import Pod
from provision.cloud.model import COMPUTE_ENGINE, Inventory, Leftover, Slice
from provision.cloud.states import State

_KINDS = {names.TEMPLATES: "instance template", names.POLICIES: "workload policy"}


def parts_of(group: Json) -> list[str]:
    """The links to a group's template and policy, which is the order to delete them in."""
    return [group.get("instanceTemplate", ""), group.get("resourcePolicies", {}).get("workloadPolicy", "")]


def read(client: GceClient, project: str, zone: str | None) -> Inventory:
    """Even for one zone the whole project is listed, since Compute Engine refuses some of the TPU API's zones."""
    collections = (names.INSTANCES, names.GROUPS, names.TEMPLATES, names.POLICIES)
    listed = parallel.each(client.everywhere, collections)
    (instances, silent_vms), (groups, silent_groups), (templates, _), (policies, _) = listed
    silent = {*silent_vms, *silent_groups}

    def is_asked_for(resource: Json) -> bool:
        place = last_part(resource.get("zone", ""))
        return bool(place) and place not in silent and zone in (None, place)

    vms = {names.within_project(vm["selfLink"]): vm for vm in instances if is_asked_for(vm) and messages.is_tpu(vm)}
    parts = {names.within_project(part["selfLink"]): part for part in (*templates, *policies)}
    found = parallel.each(lambda group: _pod(client, group, parts, vms), filter(is_asked_for, groups))
    pods = [pod for pod in found if pod]
    in_pods = {vm["id"] for pod in pods for vm in pod.vms}
    hosts = [vm for vm in vms.values() if vm["id"] not in in_pods and not _is_marked_as_worker(vm)]
    used = {names.within_project(link) for group in groups for link in parts_of(group)}
    unused = leftovers([part for path, part in parts.items() if path not in used])
    return Inventory(
        slices=[
            *parallel.each(partial(_host_slice, client, project), hosts),
            *parallel.each(partial(_pod_slice, client, project), pods),
        ],
        requests=[],
        unreachable=sorted(place for place in silent if zone in (None, place)),
        leftovers=[one for one in unused if zone in (None, one.zone) and one.zone not in silent],
    )


def leftovers(parts: list[Json]) -> list[Leftover]:
    """Those of these templates and policies that are ours."""
    found = []
    for part in parts:
        path = names.path_of(part["selfLink"])
        if (mark := Mark.of(part)) and "/regions/" in path:
            kind = _KINDS[path.split("/")[-2]]
            found.append(Leftover(mark.name, mark.zone, mark.owner, COMPUTE_ENGINE, kind, path))
    return found


def _is_marked_as_worker(vm: Json) -> bool:
    """A VM can be listed a moment after its group has dropped it, and is no slice of its own for that."""
    mark = Mark.of(vm)
    return mark is not None and mark.is_pod


def _pod(client: GceClient, group: Json, parts: dict[str, Json], vms: dict[str, Json]) -> Pod | None:
    """None for any other group. Without a topology, each of a group's TPU VMs is a slice by itself."""
    template, policy = (parts.get(names.within_project(link), {}) for link in parts_of(group))
    properties = template.get("properties", {})
    topology = policy.get("workloadPolicy", {}).get("acceleratorTopology", "")
    if not (Mark.of(group) or (topology and messages.is_tpu(properties))):
        return None
    try:
        members = client.managed_instances(last_part(group["zone"]), group["name"])
    except CloudError as error:
        if error.kind is not Kind.NOT_FOUND:
            raise
        return None
    paths = sorted(names.within_project(member.get("instance", "")) for member in members)
    return Pod(group, properties, topology, members, [vms[path] for path in paths if path in vms])


def _host_slice(client: GceClient, project: str, vm: Json) -> Slice:
    one = messages.slice_from_instance(vm, [], project)
    if one.state not in (State.STOPPING, State.ENDED):
        return one
    return messages.slice_from_instance(vm, _events(client, one, names.worker_base(one.name)), project)


def _pod_slice(client: GceClient, project: str, pod: Pod) -> Slice:
    one = messages.slice_from_pod(pod, [], project)
    if one.state is State.READY:
        return one
    return messages.slice_from_pod(pod, _events(client, one, pod.base), project)


def _events(client: GceClient, one: Slice, base: str) -> list[Event]:
    try:
        return history.read(client, one.zone, one.name, base)
    except CloudError as error:
        if error.kind is not Kind.FORBIDDEN:
            raise
        return []  # The slice can be listed and deleted without knowing why it has ended.
