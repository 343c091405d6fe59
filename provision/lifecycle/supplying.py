"""`sync`: code and belongings, with the user's consent, to a slice that is up."""

import dataclasses
import hashlib
import json
import os
import re
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from provision.agent.files import read_bytes, read_json
from provision.errors import TpuvmError, refuse
from provision.lifecycle.target import Target
from provision.lifecycle.working import on_workers
from provision.spec import locating
from provision.spec.secrets import supply_faults
from provision.spec.supplies import Supplies
from provision.ssh import peering
from provision.ssh.fleet import Fleet
from provision.state import bindings, home, trust
from provision.syncing import belongings, credentials, transfer
from provision.syncing.belongings import Belongings
from provision.syncing.transfer import Synced
from provision.syncing.tree import Tree, scan

_RECHECK_SECONDS = 30  # how often a watch looks for changed tokens and wiped workers


def _settings_digest(target: Target) -> str:
    """Of everything that the supplies are worked out from."""
    sources = [
        str(target.config.path) if target.config else str(locating.git_root(Path.cwd()) or target.last_workdir),
        [read_bytes(str(path)).hex() for path in (target.config.path if target.config else "", home.user_config())],
        sorted(item for item in os.environ.items() if re.match(r"TPUVM_(?!CONFIG$)|HOME$", item[0])),
        target.flags.get("workdir") and os.path.abspath(target.flags["workdir"]),
    ]
    return hashlib.sha256(json.dumps(sources).encode()).hexdigest()


def remember(target: Target) -> Supplies:
    supplies = target.supplies()
    record = {"digest": _settings_digest(target), "supplies": supplies.dumps()}
    home.write_atomically(bindings.slice_folder(target.name) / "supplies.json", json.dumps(record))
    return supplies


def _supplies(target: Target) -> Supplies:
    """The schema is slow to import, so settings that have not changed are not validated again."""
    record = read_json(str(home.path("slices", target.name, "supplies.json")), {}) if target.binding else {}
    if record.get("digest") == _settings_digest(target):
        return Supplies.loads(record["supplies"])
    target.load_spec(lambda spec: supply_faults(target.supplies(spec)))
    return remember(target) if target.binding else target.supplies()


def consent(target: Target, asked: Iterable[str], rehearsal: bool = False) -> None:
    if target.config and not rehearsal:
        trust.require(target.config.path, asked, target.yes, target.events)
    elif target.config and (new := trust.unagreed(target.config.path, asked)):
        target.events.notice("\n  - ".join([f"You will be asked before {target.config.path} gets:", *new]))


def gather(
    target: Target, supplies: Supplies, git_urls: Iterable[str], more: Iterable[str] = (), rehearsal: bool = False
) -> Belongings:
    """`more` is what else the config asks for, so that there is one question."""
    refuse(supply_faults(supplies))
    sites = (
        credentials.git_sites(supplies.workdir, [*supplies.repos, *git_urls]) if "git" in supplies.credentials else {}
    )
    if target.config:
        project = locating.git_root(target.config.path.parent) or target.config.path.parent
        consent(target, [*belongings.requests(supplies, project, sites), *more], rehearsal)
    return belongings.gather(supplies, sites, target.events)


def _locked_repositories(target: Target) -> list[str]:
    return re.findall(r"(?m)^  git: (\S+)", read_bytes(str(target.lock_path)).decode(errors="replace"))


def send(target: Target, tree: Tree | None, gathered: Belongings) -> Synced:
    def level(fleet: Fleet) -> Synced:
        seen = fleet.ask("state.survey", folder=tree.folder if tree else None)
        peering.introduce(fleet, seen)
        return transfer.send(fleet, tree, gathered, seen, target.events)

    return on_workers(target, level)[1]


def _sync(target: Target) -> tuple[Supplies, Tree | None, Synced]:
    supplies = _supplies(target)
    gathered = gather(target, supplies, _locked_repositories(target))
    tree = scan(supplies.workdir, supplies.env_file, target.events) if supplies.workdir else None
    synced = send(target, tree, gathered)
    if target.binding and supplies.workdir and target.binding.workdir != str(supplies.workdir):
        target.binding = dataclasses.replace(target.binding, workdir=str(supplies.workdir))
        bindings.save(target.binding)
    return supplies, tree, synced


def sync(target: Target) -> Synced:
    with target.events.phase("Sync"):
        return _sync(target)[2]


def revoke(target: Target) -> list[int]:
    return on_workers(target, transfer.revoke)[1]


def watch(target: Target, report: Callable[[Synced], None]) -> None:
    """Sync whenever the tree changes, for ever. After the first, a failure is only reported."""
    supplies, tree, synced = _sync(target)
    report(synced)
    checked, failure = time.monotonic(), ""
    while True:
        started = time.monotonic()
        try:
            now = scan(supplies.workdir, supplies.env_file, target.events) if supplies.workdir else None
            pause = max(0.3, 5 * (time.monotonic() - started))  # so that a large tree takes a sixth of a core at most
            if now != tree or failure or started > checked + _RECHECK_SECONDS:
                target.config = target.config and locating.Config(target.config.path)
                supplies, tree, synced = _sync(target)
                checked, failure = time.monotonic(), ""
                if synced.changes():
                    report(synced)
        except TpuvmError as error:
            failure, pause = error.message, 5
            target.events.warning(f"Not synced, and still trying: {failure}")
        time.sleep(pause)
