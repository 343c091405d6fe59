"""Keep the settings that `sync` needs. The schema is slow to import, so unchanged ones are not validated again."""

import dataclasses
import hashlib
import json
import os
import re

from provision.agent.files import read_bytes, read_json
from provision.context.target import Target
from provision.spec.secrets import sync_problems
from provision.spec.sync_settings import SyncSettings
from provision.state import bindings, home


def _settings_digest(target: Target) -> str:
    """Of everything that the supplies are worked out from."""
    sources = [
        [field.name for field in dataclasses.fields(SyncSettings)],  # another release may keep others
        str(target.config.path) if target.config else str(target.default_workdir()),
        [read_bytes(str(path)).hex() for path in (target.config.path if target.config else "", home.user_config())],
        sorted(item for item in os.environ.items() if re.match(r"TPUVM_(?!CONFIG$)|HOME$", item[0])),
        target.flags.get("workdir") and os.path.abspath(target.flags["workdir"]),
    ]
    return hashlib.sha256(json.dumps(sources).encode()).hexdigest()


def remember(target: Target) -> SyncSettings:
    supplies = target.supplies()
    record = {"digest": _settings_digest(target), "supplies": supplies.dumps()}
    home.write_atomically(bindings.slice_folder(target.name) / "supplies.json", json.dumps(record))
    return supplies


def recall(target: Target) -> SyncSettings:
    record = read_json(str(home.path("slices", target.name, "supplies.json")), {}) if target.binding else {}
    if record.get("digest") == _settings_digest(target):
        return SyncSettings.loads(record["supplies"])
    target.load_spec(lambda spec: sync_problems(target.supplies(spec)))
    return remember(target) if target.binding else target.supplies()
