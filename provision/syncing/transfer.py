"""Bring workers level with the laptop. Workers in the same state share one archive."""

import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import IO, Any

from provision.agent.code import PARTIAL
from provision.agent.files import read_json
from provision.events import Events
from provision.ssh.fleet import Fleet
from provision.ssh.spreading import deliver
from provision.state import home
from provision.syncing.archive import write_change
from provision.syncing.belongings import Belongings
from provision.syncing.tree import Tree
from provision.words import name_few, name_workers

Observations = Mapping[int, dict[str, Any]]


@dataclass
class Synced:
    folder: str | None = None
    code: list[int] = field(default_factory=list)  # the workers that needed it
    secrets: list[int] = field(default_factory=list)
    sent: int = 0  # files, to the worker that lagged most
    deleted: int = 0
    edited: set[str] = field(default_factory=set)  # those sent that a worker had another version of

    def changes(self) -> list[str]:
        code = [f"sync code to {name_workers(self.code)}"] if self.code else []
        return code + ([f"sync secrets to {name_workers(self.secrets)}"] if self.secrets else [])


def plan(tree: Tree | None, belongings: Belongings, seen: Observations) -> Synced:
    level = tree and {"digest": tree.digest, "revision": tree.revision, "altered": [], "current": True}
    return Synced(
        folder=tree.folder if tree else None,
        code=[index for index, worker in seen.items() if tree and worker.get("code") != level],
        secrets=[index for index, worker in seen.items() if worker.get("secrets") != belongings.digest],
    )


def send(fleet: Fleet, tree: Tree | None, belongings: Belongings, seen: Observations, events: Events) -> Synced:
    synced = plan(tree, belongings, seen)
    if synced.secrets:
        content = belongings.packed()
        _report_kept(
            deliver(fleet, synced.secrets, lambda: [content], len(content), events, "belongings.place"), events
        )
    groups: dict[tuple[str | None, int | None, tuple[str, ...]], list[int]] = {}
    for index in synced.code:
        code = seen[index]["code"]
        alone = index if code["digest"] == PARTIAL else None
        groups.setdefault((code["digest"], alone, tuple(code["altered"])), []).append(index)
    for (base, _, altered), indexes in groups.items():
        assert tree
        there = _listing(fleet, indexes[0], tree, base)
        gone = [name for name in there if name not in tree.files]
        for name in altered:
            there.pop(name, None)
        sent = {name: wanted for name, wanted in tree.files.items() if there.get(name) != wanted}
        synced.edited |= sent.keys() & there.keys()
        with tempfile.TemporaryFile(dir=home.folder("cache")) as file:
            digest = tree.digest if write_change(file, tree, sent, gone) else PARTIAL
            file.flush()
            change = {"folder": tree.folder, "base": base, "digest": digest, "revision": tree.revision}
            replies = deliver(fleet, indexes, lambda: _chunks(file), file.tell(), events, "code.apply", **change)
        _report_kept(replies, events)
        synced.sent, synced.deleted = max(synced.sent, len(sent)), max(synced.deleted, len(gone))
    if tree and groups:
        home.write_atomically(home.path("slices", fleet.name, "sent.json"), json.dumps({tree.digest: tree.files}))
    return synced


def revoke(fleet: Fleet) -> list[int]:
    """Take every secret, credential and listed file off the workers. Tells which of them had any."""
    having = [index for index, worker in fleet.ask("state.survey").items() if worker["secrets"]]
    fleet.ask("belongings.place", having, payload=lambda: [Belongings().packed()], revoke=True)
    return having


def _listing(fleet: Fleet, index: int, tree: Tree, digest: str | None) -> dict[str, str]:
    """What that worker has. It need not be asked if that is what we sent last."""
    if digest is None:
        return {}
    last = read_json(str(home.path("slices", fleet.name, "sent.json")), {})
    return dict(last[digest] if digest in last else fleet.call(index, "code.listing", folder=tree.folder))


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    for start in range(0, os.fstat(file.fileno()).st_size, 1 << 18):
        yield os.pread(file.fileno(), 1 << 18, start)


def _report_kept(replies: Mapping[int, dict[str, Any]], events: Events) -> None:
    alike: dict[tuple[str, ...], list[int]] = {}
    for index, reply in replies.items():
        if reply["kept"]:
            alike.setdefault(tuple(reply["kept"]), []).append(index)
    for kept, indexes in alike.items():
        where = replies[indexes[0]]["backup"] if len(indexes) == 1 else "~/.tpuvm/backups"
        owner = "its" if len(indexes) == 1 else "their"
        events.warning(
            f"{name_workers(indexes)} had {owner} own version of {name_few(kept)}; it is kept there in {where}"
        )
