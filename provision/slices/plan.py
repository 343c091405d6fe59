"""What `up` does next about a slice. Pure: what is wanted and what was seen in, steps out."""

import enum
from dataclasses import dataclass
from typing import Any

from provision.catalog.environments import Environment
from provision.catalog.runtimes import runtime_misfit
from provision.cloud.model import Attachment, Slice
from provision.slices.changes import Change, ChangeKind
from provision.slices.deadlines import Deadlines
from provision.slices.labels import Identity
from provision.slices.lookup import Group
from provision.slices.orders import Wanted, with_key

QUEUEING = ("ACCEPTED", "WAITING_FOR_RESOURCES")


class Step(enum.Enum):
    CREATE = enum.auto()
    DISCARD = enum.auto()  # a dead slice stays listed and keeps its name, so it has to go first
    START = enum.auto()
    WAIT = enum.auto()
    USE = enum.auto()


def next_step(group: Group | None) -> Step:
    if group is None:
        return Step.CREATE
    if group.dead:
        return Step.DISCARD
    if group.state == "STOPPED":
        return Step.DISCARD if group.preemptible else Step.START  # A spot slice cannot restart.
    return Step.USE if group.state == "READY" and all(one.workers for one in group.slices) else Step.WAIT


def will_last(group: Group | None) -> bool:
    leaving = group is not None and group.state in ("DELETING", "SUSPENDING")
    return not leaving and next_step(group) not in (Step.CREATE, Step.DISCARD)


def differences(wanted: Wanted, environment: Environment, group: Group, force: bool) -> list[str]:
    """How a live slice differs in what only a new one could change."""
    spec, found = wanted.spec, group.first
    pairs = [
        ("type", found.type, wanted.accelerator.name),
        ("topology", found.topology, spec.topology),
        ("runtime version", found.runtime_version, spec.runtime_version),
        ("number of slices", group.count, spec.slices),
    ]
    reasons = [f"its {what} is {has}, not {asked}" for what, has, asked in pairs if has and asked and has != asked]
    misfit = None if force or reasons else runtime_misfit(found.runtime_version, wanted.accelerator, environment)
    return [f"its runtime version does not suit: {misfit}"] if misfit else reasons


def deletion(group: Group) -> Change:
    return Change(ChangeKind.DELETE, f"delete {group.name}, which is {group.state}")


@dataclass(frozen=True)
class Update:
    """A field of a slice to replace whole. Its value holds this one change, so look again before making the next."""

    change: Change
    field: str
    value: Any


def updates(wanted: Wanted, identity: Identity, group: Group, found: Slice, *, add_key: bool) -> list[Update]:
    """What one slice of the group lacks. What is there is kept."""
    needed = []
    if found.labels.get("managed-by") != "tpuvm":
        change = Change(ChangeKind.ADOPT, f"adopt {found.name}")
        needed.append(Update(change, "labels", {**found.labels, **identity.labels}))
    if identity.tag not in found.tags:
        needed.append(Update(Change(ChangeKind.TAG, f"tag {found.name}"), "tags", [*found.tags, identity.tag]))
    if not group.metadata_hidden:
        needed += _metadata_updates(wanted, identity, group, found, add_key=add_key)
    attached = [_disk_name(disk) for disk in found.disks]
    missing = [disk for disk in wanted.attachments(identity.project, found.zone) if _disk_name(disk) not in attached]
    if missing:
        change = Change(ChangeKind.DISKS, f"attach {', '.join(map(_disk_name, missing))} to {found.name}")
        needed.append(Update(change, "disks", [*found.disks, *missing]))
    return needed


def _metadata_updates(wanted: Wanted, identity: Identity, group: Group, found: Slice, *, add_key: bool) -> list[Update]:
    needed = []
    if add_key and (metadata := with_key(found.metadata, wanted.login)) != found.metadata:
        needed.append(Update(Change(ChangeKind.SSH_KEY, f"add your SSH key to {found.name}"), "metadata", metadata))
    old = Deadlines.of(found)
    new = wanted.deadlines.on(identity.project, found.zone, [one.name for one in group.slices]).replacing(old)
    if (old or new) and new != old:
        text = f"have {found.name} delete itself {new.words()}" if new else f"lift the deadlines of {found.name}"
        needed.append(Update(Change(ChangeKind.DEADLINES, text), "metadata", new.within(found.metadata)))
    return needed


def _disk_name(disk: Attachment) -> str:
    return disk.source.rpartition("/")[2]
