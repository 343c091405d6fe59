"""Change the labels, tags, metadata and disks of a slice's VMs."""

from functools import partial

from provision.cloud import parallel
from provision.cloud.failures import CloudError, Kind
from provision.cloud.gce import bodies
from provision.cloud.gce.client import GceClient, Json, last_part, metadata_items, metadata_of
from provision.cloud.model import Attachment, Slice, SliceUpdate

_SSH_KEYS = "ssh-keys"


def apply(client: GceClient, target: Slice, update: SliceUpdate) -> None:
    """The slice is read from the VM with the first name. That one goes last, so a change cut short is made again."""
    first, *others = sorted(worker.instance for worker in target.workers) or [target.name]
    change = partial(_change_vm, client, target, update)
    parallel.each(change, others)
    change(first)


def changed(own: dict[str, str], *, old: dict[str, str], new: dict[str, str]) -> dict[str, str]:
    """One VM's values after the slice's have gone from `old` to `new`. What that VM alone has, it keeps."""
    kept = {key: value for key, value in own.items() if key in new or key not in old}
    return {**kept, **{key: value for key, value in new.items() if old.get(key) != value}}


def changed_metadata(own: dict[str, str], *, old: dict[str, str], new: dict[str, str]) -> dict[str, str]:
    metadata = changed(own, old=old, new=new)
    if _SSH_KEYS in new:
        # Somebody may have added their key to this VM alone.
        known = {*old.get(_SSH_KEYS, "").splitlines(), *metadata.get(_SSH_KEYS, "").splitlines()}
        extra = [line for line in own.get(_SSH_KEYS, "").splitlines() if line not in known]
        if extra:
            metadata[_SSH_KEYS] = "\n".join([metadata[_SSH_KEYS], *extra])
    return metadata


def _change_vm(client: GceClient, target: Slice, update: SliceUpdate, name: str) -> None:
    vm = client.instance(target.zone, name)
    if vm is None:
        raise CloudError(Kind.NOT_FOUND, f"the VM {name} is gone")
    where = {"zone": target.zone, "instance": name}
    if update.labels is not None:
        labels = changed(vm.get("labels", {}), old=target.labels, new=update.labels)
        body = {"labels": labels, "labelFingerprint": vm.get("labelFingerprint")}
        client.change("instances", "setLabels", body=body, **where)
    if update.tags is not None:
        tags = vm.get("tags", {})
        extra = [tag for tag in tags.get("items", []) if tag not in (*target.tags, *update.tags)]
        body = {"items": [*update.tags, *extra], "fingerprint": tags.get("fingerprint")}
        client.change("instances", "setTags", body=body, **where)
    if update.metadata is not None:
        metadata = changed_metadata(metadata_of(vm), old=target.metadata, new=update.metadata)
        body = {"items": metadata_items(metadata), "fingerprint": vm.get("metadata", {}).get("fingerprint")}
        client.change("instances", "setMetadata", body=body, **where)
    if update.disks is not None:
        _change_disks(client, vm, where, old=target.disks, new=update.disks)


def _change_disks(
    client: GceClient, vm: Json, where: dict[str, str], *, old: list[Attachment], new: list[Attachment]
) -> None:
    """A disk that somebody has attached to one VM alone stays there, and only there."""
    attached = {last_part(disk.get("source", "")): disk for disk in vm.get("disks", []) if not disk.get("boot")}
    had = {last_part(disk.source) for disk in old}
    wanted = {last_part(disk.source): disk for disk in new}
    for name in (had - wanted.keys()) & attached.keys():
        client.change("instances", "detachDisk", deviceName=attached[name]["deviceName"], **where)
    for name, disk in wanted.items():
        if name not in had and name not in attached:
            # A numbered device may be taken on some VMs, so this one is named after its disk.
            client.change("instances", "attachDisk", body=bodies.data_disk(disk, name), **where)
