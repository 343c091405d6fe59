"""`sync`: code and belongings, with the user's consent, to a slice that is up."""

import re
import time
from collections.abc import Callable

from provision.agent.files import read_bytes
from provision.agent.protocol_sync import GetSyncFacts
from provision.context.target import Target
from provision.errors import TpuvmError
from provision.filesync import transfer
from provision.filesync.transfer import Synced
from provision.filesync.tree import Tree, scan
from provision.filesync.user_files import UserFiles
from provision.operations import stale_lock
from provision.operations.checkout_notices import warn_of_other_checkout
from provision.operations.consent import gather
from provision.operations.sync_cache import recall
from provision.spec import locate
from provision.spec.sync_settings import SyncSettings
from provision.ssh import peers
from provision.ssh.fleet import Fleet
from provision.state import bindings
from provision.workers.connect import on_workers

_RECHECK_SECONDS = 30  # how often a watch looks for changed tokens and wiped workers


def _locked_repositories(target: Target) -> list[str]:
    return re.findall(r"(?m)^  git: (\S+)", read_bytes(str(target.settings.lock_path)).decode(errors="replace"))


def send(target: Target, tree: Tree | None, gathered: UserFiles, overwrite: bool = False) -> Synced:
    def level(fleet: Fleet) -> Synced:
        seen = fleet.ask(GetSyncFacts(folder=tree.folder if tree else None))
        peers.introduce(fleet, seen)
        return transfer.send(fleet, tree, gathered, seen, target.events, overwrite)

    target.settings.remember_checkout()
    return on_workers(target, level)[1]


def _scan(target: Target, supplies: SyncSettings) -> Tree | None:
    return scan(supplies.workdir, supplies.env_file, target.events) if supplies.workdir else None


def _sync(
    target: Target, supplies: SyncSettings, scanned: Tree | None = None, overwrite: bool = False
) -> tuple[Tree | None, Synced]:
    gathered = gather(target, supplies, _locked_repositories(target))  # first, since the workdir may need consent
    tree = scanned or _scan(target, supplies)
    synced = send(target, tree, gathered, overwrite)
    stale_lock.warn(target, {tree.root / name for name in synced.edited} if tree else set())
    if target.binding and supplies.workdir and target.binding.workdir != str(supplies.workdir):
        target.settings.binding = bindings.update(target.binding, workdir=str(supplies.workdir))
    if "workdir" not in target.settings.flags:
        warn_of_other_checkout(target)  # a checkout with no config of its own falls back on the bound one
    return tree, synced


def sync(target: Target, overwrite: bool = False) -> Synced:
    with target.events.phase("Sync"):
        return _sync(target, recall(target), overwrite=overwrite)[1]


def revoke(target: Target) -> list[int]:
    return on_workers(target, lambda fleet: transfer.revoke(fleet, target.events))[1]


def watch(target: Target, report: Callable[[Synced], None], overwrite: bool = False) -> None:
    """Sync whenever the tree changes, for ever. After the first, a failure is only reported."""
    supplies = recall(target)
    tree, synced = _sync(target, supplies, overwrite=overwrite)
    report(synced)
    checked, failure = time.monotonic(), ""
    while True:
        started = time.monotonic()
        try:
            now = _scan(target, supplies)
            pause = max(0.3, 5 * (time.monotonic() - started))  # so that a large tree takes a sixth of a core at most
            if now != tree or failure or started > checked + _RECHECK_SECONDS:
                target.settings.config = target.settings.config and locate.Config(target.settings.config.path)
                latest = recall(target)
                tree, synced = _sync(target, latest, now if latest == supplies else None, overwrite)
                supplies, checked, failure = latest, time.monotonic(), ""
                if synced.changes():
                    report(synced)
        except TpuvmError as error:
            failure, pause = f"{error.message}\n{error.hint}".strip(), 5
            target.events.warning(f"Not synced, and still trying: {failure}")
        time.sleep(pause)
