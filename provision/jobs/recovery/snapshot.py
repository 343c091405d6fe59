"""Keep the code and the settings as they are at launch, whatever is edited afterwards."""

import dataclasses
import os
import shutil
from pathlib import Path

from provision.context.target import Target
from provision.errors import BadInput
from provision.execution.detached import new_id
from provision.filesync.tree import Tree
from provision.jobs.recovery import record
from provision.jobs.recovery.record import JobRecord, Request
from provision.operations import sync
from provision.operations.up import inputs
from provision.slices import lookup
from provision.slices.deadlines import Deadlines
from provision.state import home
from provision.workers import reconnect
from provision.workers.connect import observe, on_workers


def _copy(tree: Tree, folder: Path) -> Tree:
    root = folder / tree.folder
    root.mkdir(parents=True)
    for name in tree.files:
        os.makedirs((root / name).parent, exist_ok=True)
        shutil.copy(tree.root / name, root / name, follow_symlinks=False)
    return dataclasses.replace(tree, root=root)


def freeze(target: Target, request: Request) -> JobRecord:
    """Also syncs, so that the first attempt runs the same code as any later one."""
    options = inputs.Options(shared=request.shared)
    spec = inputs.load_spec(target, options)
    group = reconnect.require_ready(target, lookup.require(target))
    lookup.claim(target, group, "run", request.shared)
    spec = inputs.inherit(spec, group)
    if spec.disks:  # a disk of the same name elsewhere holds other data
        spec = spec.replace(zones=[group.zone])
    settled = inputs.settle(target, spec, options)
    if (on_workers(target, observe)[1][0]["environment"] or {}).get("identity") != settled.blueprint.identity:
        raise BadInput(
            f"{target.title} does not have the environment that the config asks for, so a new slice would differ",
            hint=f"tpuvm up {target.name}",
        )
    if not spec.outputs:
        target.events.warning(
            "There is no `outputs`, so checkpoints are lost with the slice and each attempt starts over."
        )
    record.discard(target.name)
    folder = home.folder("slices", target.name, "recovery")
    tree = settled.tree and _copy(settled.tree, folder / "code")
    sync.send(target, tree, settled.belongings)
    if tree and settled.tree:
        old, paths = settled.tree.root, [path.resolve() for path in spec.playbooks]
        inside = {p: tree.root / p.relative_to(old) for p in paths if p.is_relative_to(old)}
        spec = spec.replace(playbooks=[inside[p] if p in inside and inside[p].exists() else p for p in paths])
    frozen = {
        "spec": spec.model_dump(mode="json", exclude_defaults=True),
        "lock": None if spec.image else settled.blueprint.lock.as_data(),
        "tree": tree and {**dataclasses.asdict(tree), "root": str(tree.root)},
        "repos": settled.blueprint.repos,
        "preemptible": group.preemptible,
    }
    deadlines = dataclasses.asdict(Deadlines.anchored(group.first))
    return JobRecord(target.name, new_id(), request, frozen, deadlines)
