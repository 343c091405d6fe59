"""What `up` does next about a slice. Pure: what is wanted and what was seen in, steps out."""

import enum
from typing import Any

from provision.catalog.environments import Environment
from provision.catalog.runtimes import runtime_misfit
from provision.cloud.model import Slice
from provision.lifecycle.deadlines import Deadlines
from provision.lifecycle.groups import Group
from provision.lifecycle.identity import Identity
from provision.lifecycle.orders import Wanted, with_key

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
        return Step.DISCARD if group.first.tier in ("spot", "preemptible") else Step.START  # those cannot restart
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


def amendments(
    wanted: Wanted, identity: Identity, group: Group, found: Slice, add_key: bool
) -> dict[str, tuple[str, Any]]:
    """For each field to replace: the change in words, and the field's new value. What is there is kept."""
    changes: dict[str, tuple[str, Any]] = {}
    if found.labels.get("managed-by") != "tpuvm":
        changes["labels"] = f"adopt {found.name}", {**found.labels, **identity.labels}
    if identity.tag not in found.tags:
        changes["tags"] = f"tag {found.name}", [*found.tags, identity.tag]
    if add_key and (metadata := with_key(found.metadata, wanted.login)) != found.metadata:
        changes["metadata"] = f"add your SSH key to {found.name}", metadata
    old = Deadlines.of(found)
    new = wanted.deadlines.on(identity.project, found.zone, [one.name for one in group.slices]).replacing(old)
    if (old or new) and new != old and "metadata" not in changes:
        words = f"have {found.name} delete itself {new.words()}" if new else f"lift the deadlines of {found.name}"
        changes["metadata"] = words, new.within(found.metadata)
    attached = [disk.source.rpartition("/")[2] for disk in found.disks]
    lacking = [
        d for d in wanted.attachments(identity.project, found.zone) if d.source.rpartition("/")[2] not in attached
    ]
    if lacking:
        names = ", ".join(disk.source.rpartition("/")[2] for disk in lacking)
        changes["disks"] = f"attach {names} to {found.name}", [*found.disks, *lacking]
    return changes
