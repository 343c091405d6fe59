"""Keep an attempt's code, settings and lock in `outputs`, by content, before the attempt starts.

The worker does this from its own copy of the code, so that the code crosses the laptop's uplink once.
"""

from __future__ import annotations

import contextlib
import hashlib
import io
import json
import os
import stat
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any

from .. import google, outputs
from ..files import home, ours, read_json, write_json
from ..locks import exclusive
from ..masking import SHORTEST_CERTAIN_SECRET
from ..protocol.inputs import KEPT_FOLDER, PUBLIC, KeepInputs, KeptInputs
from ..secret_markers import Hider, map_texts
from ..sync import manifest
from ..sync.user_files import stored_secrets
from ..watchdog import presence
from ..wire import Channel, ErrorCode, Failure
from . import code_packs

_KNOWN_PACKS = "code-packs.json"  # This spares the next attempt from reading files that have not been touched.
_PACKS_AT_ONCE = 16
_CHUNK = 4 << 20


@KeepInputs.handler
def keep(channel: Channel, request: KeepInputs) -> KeptInputs:
    certain = {name: value for name, value in request.hidden.items() if len(value) >= SHORTEST_CERTAIN_SECRET}
    secrets = {**certain, **stored_secrets()}
    hide, place = Hider(secrets).text, request.place
    with presence.busy(), exclusive("sync"):
        synced = manifest.Record.load(read_json(ours("workdir.json"), ""))
        lock = read_json(ours("env", "tpuvm.json"), {}).get("lock")
        record = {"format": 1, "asked": map_texts(hide, request.asked)}

        def write_record(**rest: Any) -> None:
            content = json.dumps({**record, **rest}, indent=2).encode()
            google.with_retries(lambda: outputs.put(place, request.key, content))

        result: KeptInputs = {"problem": None, "left_out": []}
        try:
            write_record(not_kept=request.refusal or "the copy was cut short")
            if request.refusal:
                return result
            if request.bucket_address and outputs.is_public({**place, "location": request.bucket_address}, request.key):
                raise Failure(PUBLIC, ErrorCode.GOOGLE_REFUSED)
            code = _keep_code(place, synced, secrets)
            settings = _with_repos_pinned(request.settings)
            documents = {"code": code, "settings": map_texts(hide, settings), "lock": map_texts(hide, lock)}
            write_record(kept={kind: _keep_document(place, value) for kind, value in documents.items()})
            result["left_out"] = code["left_out"]
        except (Failure, OSError) as error:
            result["problem"] = hide(str(error))
            with contextlib.suppress(Failure, OSError):
                write_record(not_kept=result["problem"])
        return result


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _with_repos_pinned(settings: dict[str, Any]) -> dict[str, Any]:
    """Each of `repos` gets the commit that is checked out here, since its branch will move on."""

    def pinned(repo: dict[str, str]) -> dict[str, str]:
        command = ["git", "-C", home(repo["name"]), "rev-parse", "--verify", "--quiet", "HEAD"]
        commit = subprocess.run(command, capture_output=True, text=True).stdout.strip()
        return {**repo, "ref": commit} if commit else repo

    repos = [pinned(repo) for repo in settings["values"].get("repos", [])]
    return {**settings, "values": {**settings["values"], "repos": repos}} if repos else settings


def _keep_file(place: dict[str, str], file: IO[bytes]) -> tuple[str, int]:
    """Returns the file's digest and size."""
    size, digest = file.seek(0, os.SEEK_END), hashlib.sha256()
    file.seek(0)
    for chunk in iter(lambda: file.read(_CHUNK), b""):
        digest.update(chunk)
    key = f"{KEPT_FOLDER}/{digest.hexdigest()}"

    def put_unless_there() -> None:
        if outputs.size_of(place, key) != size:
            file.seek(0)
            outputs.put_stream(place, key, iter(lambda: file.read(_CHUNK), b""), size, "application/octet-stream")

    # The slices of a sweep write the same objects at the same moment, which Cloud Storage answers with a 429.
    google.with_retries(put_unless_there)
    return digest.hexdigest(), size


def _keep_document(place: dict[str, str], value: object) -> str:
    return _keep_file(place, io.BytesIO(json.dumps(value, sort_keys=True).encode()))[0]


def _keep_code(place: dict[str, str], synced: manifest.Record, secrets: dict[str, str]) -> dict[str, Any]:
    """Keep the files that sync has put here, as they are now. Returns the index of their packs."""
    root = home(synced.folder)
    found = {name: manifest.lstat(os.path.join(root, name)) for name in synced.files}
    statuses = {
        name: one for name, one in found.items() if one and stat.S_IFMT(one.st_mode) in (stat.S_IFREG, stat.S_IFLNK)
    }
    packer, known = code_packs.Packer(root, secrets), read_json(ours(_KNOWN_PACKS), {})

    def keep_pack(names: list[str]) -> tuple[str, dict[str, Any]]:
        state = _digest([root, secrets, [(name, manifest.signature(statuses[name])) for name in names]])
        pack = known.get(state)
        # A lifecycle rule may have deleted a pack since the last attempt.
        if pack is None or outputs.size_of(place, f"{KEPT_FOLDER}/{pack['digest']}") != pack["bytes"]:
            with tempfile.TemporaryFile(dir=ours()) as file:
                notes = packer.write(names, file)
                digest, size = _keep_file(place, file)
            pack = {"digest": digest, "bytes": size, **notes}
        return state, pack

    with ThreadPoolExecutor(_PACKS_AT_ONCE) as pool:
        packs = dict(pool.map(keep_pack, code_packs.divide({name: one.st_size for name, one in statuses.items()})))
    write_json(ours(_KNOWN_PACKS), packs)
    return {
        "folder": synced.folder,
        "packs": [pack["digest"] for pack in packs.values()],
        "masked": [name for pack in packs.values() for name in pack["masked"]],
        "left_out": [name for pack in packs.values() for name in pack["left_out"]],
    }
