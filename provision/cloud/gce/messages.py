"""Convert Compute Engine's resources to our model."""

import dataclasses
import re
from dataclasses import dataclass
from datetime import datetime

from provision.catalog.accelerators import type_of_machines
from provision.cloud.failures import CloudError
from provision.cloud.gce import errors, history, names, states
from provision.cloud.gce.client import Json, last_part, metadata_of
from provision.cloud.gce.history import Event
from provision.cloud.gce.marks import Mark
from provision.cloud.model import COMPUTE_ENGINE, Attachment, Slice, Worker, network_path
from provision.cloud.states import IN_QUEUE, EndReason, State

_TPU_MACHINE = re.compile(r"(ct|tpu)\d")
_TIERS = {"SPOT": "spot", "FLEX_START": "flex-start", "RESERVATION_BOUND": "reserved"}
_WORKER_NUMBER = "agent-worker-number"
# Google writes these on each VM, so they are no part of what the slice was given.
_GOOGLES_KEYS = (
    _WORKER_NUMBER,
    "accelerator-type",
    "created-by",
    "instance-template",
    "tpu-env",
    "worker-network-endpoints",
)


@dataclass(frozen=True)
class Pod:
    """A managed group with all that belongs to it."""

    group: Json
    properties: Json  # These are its template's. They are empty if that could not be listed.
    topology: str
    members: list[Json]  # The group lists these, whether or not they have an instance yet.
    vms: list[Json]  # They are in the order of their names.

    @property
    def base(self) -> str:
        return re.sub(r"-#+(\[\d+\])?$", "", self.group.get("baseInstanceName") or self.group["name"])


def is_tpu(properties: Json) -> bool:
    return _TPU_MACHINE.match(last_part(properties.get("machineType", ""))) is not None


def _time(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None


def _worker(vm: Json) -> Worker:
    interface = (vm.get("networkInterfaces") or [{}])[0]
    external_ip = (interface.get("accessConfigs") or [{}])[0].get("natIP")
    return Worker(interface.get("networkIP", ""), external_ip, instance=vm["name"], instance_id=vm["id"])


def _settings(properties: Json, resource: Json, topology: str, project: str) -> Slice:
    """What a VM, or the template for one, says of the slice that `resource` is."""
    mark, zone = Mark.of(resource), last_part(resource["zone"])
    machine_type = last_part(properties.get("machineType", ""))
    accelerator = type_of_machines(machine_type, topology)
    interface = (properties.get("networkInterfaces") or [{}])[0]
    boot_disk: Json = next((disk for disk in properties.get("disks", []) if disk.get("boot")), {})
    boot_disk_gb = boot_disk.get("diskSizeGb") or boot_disk.get("initializeParams", {}).get("diskSizeGb")
    reservation = next(iter(properties.get("reservationAffinity", {}).get("values", [])), None)
    scheduling = properties.get("scheduling", {})
    tier = "preemptible" if scheduling.get("preemptible") else "reserved" if reservation else "on-demand"
    image = mark.boot_image or (accelerator.default_image if accelerator else "") if mark else ""
    return Slice(
        name=resource["name"],
        zone=zone,
        type=accelerator.name if accelerator else mark.type if mark else machine_type,
        state=State.UNKNOWN,
        backend=COMPUTE_ENGINE,
        runtime_version=last_part(image),
        id=resource["id"],
        topology=topology or (accelerator.topologies()[0] if accelerator else ""),
        tier=_TIERS.get(scheduling.get("provisioningModel", ""), tier),
        labels={**(mark.labels if mark else {}), **properties.get("labels", {})},
        tags=properties.get("tags", {}).get("items", []),
        metadata={key: value for key, value in metadata_of(properties).items() if key not in _GOOGLES_KEYS},
        network=network_path(interface.get("network", "default"), project),
        external_ips=bool(interface.get("accessConfigs")),
        service_account=(properties.get("serviceAccounts") or [{}])[0].get("email", ""),
        disks=[
            Attachment(
                _disk_path(disk["source"], project, zone), disk.get("mode") == "READ_ONLY", disk.get("deviceName")
            )
            for disk in properties.get("disks", [])
            if "source" in disk and not disk.get("boot")
        ],
        created=_time(resource.get("creationTimestamp")),
        reservation=reservation,
        boot_disk_gb=int(boot_disk_gb) if boot_disk_gb else None,
        boot_image=mark.boot_image if mark else None,
        queued=bool(mark and mark.queued),
    )


def _disk_path(source: str, project: str, zone: str) -> str:
    return names.path_of(source) if "projects/" in source else names.zonal(project, zone, "disks", last_part(source))


def _with_vms(one: Slice, vms: list[Json], state: State, reason: EndReason | None, backend_state: str) -> Slice:
    statuses = [vm.get("status", "") for vm in vms]
    if state in (State.STOPPING, State.DELETING, State.ENDED):
        reason = reason or states.assumed_reason(state, statuses, spot=one.tier in ("spot", "preemptible"))
    else:
        reason = None
    numbers = [metadata_of(vm).get(_WORKER_NUMBER, "") for vm in vms]
    numbered = sorted(numbers) == sorted(map(str, range(len(vms))))
    in_order = [vms[numbers.index(str(number))] for number in range(len(vms))] if numbered else vms
    ends = [vm.get("resourceStatus", {}).get("scheduling", {}).get("terminationTimestamp") for vm in vms]
    return dataclasses.replace(
        one,
        state=state,
        shown_state=states.shown(state, reason),
        backend_state=backend_state,
        end_reason=reason,
        workers=[] if state in IN_QUEUE else [_worker(vm) for vm in in_order],
        workers_numbered=numbered or len(vms) < 2,
        ends_at=min((datetime.fromisoformat(end) for end in ends if end), default=None),
        has_running_vms=State.READY in map(states.of_instance, statuses),
    )


def _served_at(vms: list[Json]) -> datetime | None:
    """A slice that has queued is as old as its VMs have run, since its cost and its lifetime count from then."""
    return min(
        (datetime.fromisoformat(vm["lastStartTimestamp"]) for vm in vms if "lastStartTimestamp" in vm), default=None
    )


def slice_from_instance(vm: Json, events: list[Event], project: str) -> Slice:
    one = _settings(vm, vm, "", project)
    if one.tier == "flex-start":
        one = dataclasses.replace(one, created=_served_at([vm]) or one.created)
    own = history.of_resource(events, names.INSTANCES, vm["id"])
    state = states.of_instance(vm.get("status", ""))
    if state is State.STOPPING and history.has_deletion(own):
        state = State.DELETING
    return _with_vms(one, [vm], state, history.end_reason(own), vm.get("status", ""))


def _failure(pod: Pod, applied: Json, project: str) -> CloudError | None:
    check = pod.group.get("status", {}).get("bulkInstanceOperation", {}).get("lastProgressCheck", {})
    entries = [
        *check.get("error", {}).get("errors", []),
        *check.get("errors", []),  # Google's reference and its sample differ on where they are.
        *applied.get("stateDetails", {}).get("error", {}).get("errors", []),
        *(entry for one in pod.members for entry in one.get("lastAttempt", {}).get("errors", {}).get("errors", [])),
    ]
    return errors.from_entries(entries, project) if entries else None


def slice_from_pod(pod: Pod, events: list[Event], project: str) -> Slice:
    """Its settings are those of the VM with the first name, which an update changes last."""
    group, status = pod.group, pod.group.get("status", {})
    one = _settings(pod.vms[0] if pod.vms else pod.properties, group, pod.topology, project)
    applied = (status.get("appliedAcceleratorTopologies") or [{}])[0]
    failure = _failure(pod, applied, project)
    ids = {vm["name"]: vm["id"] for vm in pod.vms}
    of_group = history.of_resource(events, names.GROUPS, group["id"])
    of_vms = history.of_members(events, pod.base, datetime.fromisoformat(group["creationTimestamp"]), ids)
    reason = history.end_reason(of_vms)
    facts = states.PodFacts(
        topology_state=applied.get("state", ""),
        statuses=[vm.get("status", "") for vm in pod.vms],
        size=group.get("targetSize", 0),
        is_filling=status.get("bulkInstanceOperation", {}).get("inProgress", False),
        is_short=failure is not None or one.tier == "flex-start",
        is_deleting=history.has_deletion(of_group),
        has_lost_a_vm=reason is not None and len(pod.vms) < group.get("targetSize", 0),
    )
    if reason is not EndReason.EXPIRED and (facts.is_deleting or facts.size == 0):
        reason = EndReason.BY_USER
    state = states.of_pod(facts)
    one = dataclasses.replace(
        one,
        created=_served_at(pod.vms) or one.created,
        failure=failure if state in (*IN_QUEUE, State.ENDED) else None,
        is_instance_group=True,
    )
    backend_state = facts.topology_state or next(iter(facts.statuses), "PENDING" if state in IN_QUEUE else "")
    return _with_vms(one, pod.vms, state, reason, backend_state)
