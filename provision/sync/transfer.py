"""Bring workers level with the laptop. Workers in the same state share one archive."""

import functools
import hashlib
import shlex
import tarfile
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from provision.errors import TpuvmError
from provision.events import Events, count, name_workers
from provision.secret import Secret
from provision.ssh.fleet import Fleet
from provision.state import home
from provision.sync.tree import Tree

_TRANSFER_SECONDS = 4 * 3600
Observations = Mapping[int, dict[str, Any]]


@dataclass
class Synced:
    folder: str | None = None
    code: list[int] = field(default_factory=list)  # the workers that needed it
    secrets: list[int] = field(default_factory=list)
    sent: int = 0  # files, to the worker that lagged most
    deleted: int = 0

    def changes(self) -> list[str]:
        code = [f"sync code to {name_workers(self.code)}"] if self.code else []
        return code + ([f"sync secrets to {name_workers(self.secrets)}"] if self.secrets else [])


def _script(secrets: Mapping[str, Secret]) -> str:
    return "".join(f"tpuvm_set {name} {shlex.quote(secret.reveal())}\n" for name, secret in sorted(secrets.items()))


def plan(tree: Tree | None, secrets: Mapping[str, Secret], seen: Observations) -> Synced:
    script = _script(secrets).encode(errors="surrogateescape")
    wanted = hashlib.sha256(script).hexdigest() if script else None
    level = tree and {"digest": tree.digest, "altered": [], "current": True}
    return Synced(
        folder=tree.folder if tree else None,
        code=[index for index, worker in seen.items() if tree and worker.get("code") != level],
        secrets=[index for index, worker in seen.items() if worker.get("secrets") != wanted],
    )


def send(fleet: Fleet, tree: Tree | None, secrets: Mapping[str, Secret], seen: Observations, events: Events) -> Synced:
    synced = plan(tree, secrets, seen)
    fleet.each(lambda index: fleet.call(index, "state.store_secrets", script=_script(secrets)), synced.secrets)
    groups: dict[tuple[str | None, tuple[str, ...]], list[int]] = {}
    for index in synced.code:
        groups.setdefault((seen[index]["code"]["digest"], tuple(seen[index]["code"]["altered"])), []).append(index)
    for (base, altered), indexes in groups.items():
        assert tree
        there = fleet.call(indexes[0], "code.listing", folder=tree.folder) if base else {}
        gone = [name for name in there if name not in tree.files]
        for name in altered:
            there.pop(name, None)
        sent = {name: wanted for name, wanted in tree.files.items() if there.get(name) != wanted}
        _deliver(fleet, indexes, tree, events, base=base, sent=sent, gone=gone)
        synced.sent, synced.deleted = max(synced.sent, len(sent)), max(synced.deleted, len(gone))
    return synced


def _deliver(fleet: Fleet, indexes: list[int], tree: Tree, events: Events, **change: Any) -> None:
    with tempfile.NamedTemporaryFile(dir=home.folder("cache")) as file:
        try:
            with tarfile.open(fileobj=file, mode="w:gz", compresslevel=3) as archive:
                for name in change["sent"]:
                    archive.inodes.clear()  # type: ignore[attr-defined]  # hard links travel as plain files
                    archive.add(tree.root / name, arcname="file", recursive=False)
        except OSError as error:
            raise TpuvmError(f"a file changed while it was being packed: {error}", hint="sync again") from error
        file.flush()

        def deliver(index: int) -> None:
            events.worker(index, f"receiving {count(len(change['sent']), 'file')}")
            payload = functools.partial(read_chunks, Path(file.name))
            reply = fleet.call(
                index, "code.apply", payload, _TRANSFER_SECONDS, folder=tree.folder, digest=tree.digest, **change
            )
            if kept := reply["kept"]:
                names = ", ".join(kept[:5]) + (f" and {len(kept) - 5} more" if len(kept) > 5 else "")
                events.warning(f"worker {index} had its own version of {names}; it is kept there in {reply['backup']}")
            events.worker(index, "done")

        fleet.each(deliver, indexes)


def read_chunks(path: Path) -> Iterator[bytes]:
    with open(path, "rb") as file:
        yield from iter(lambda: file.read(1 << 18), b"")
