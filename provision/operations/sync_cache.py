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

_RELEVANT_VARIABLES = re.compile(r"TPUVM_(?!CONFIG$|SSH_PORT$)|HOME$")


def settings_digest(target: Target) -> str:
    """Of everything that the sync settings are worked out from."""
    settings = target.settings
    config = settings.config.path if settings.config else ""
    sources = [
        [field.name for field in dataclasses.fields(SyncSettings)],  # Another release may keep other fields.
        str(config or settings.default_workdir()),
        [read_bytes(str(path)).hex() for path in (config, home.user_config())],
        sorted((name, value) for name, value in settings.variables.items() if _RELEVANT_VARIABLES.match(name)),
        settings.flags.get("workdir") and os.path.abspath(settings.flags["workdir"]),
    ]
    return hashlib.sha256(json.dumps(sources).encode()).hexdigest()


def remember(target: Target) -> SyncSettings:
    supplies = target.settings.for_sync()
    record = {"digest": settings_digest(target), "supplies": supplies.dumps()}
    home.write_atomically(bindings.slice_folder(target.name) / "supplies.json", json.dumps(record))
    return supplies


def recall(target: Target) -> SyncSettings:
    record = read_json(str(home.path("slices", target.name, "supplies.json")), {}) if target.binding else {}
    if record.get("digest") == settings_digest(target):
        return SyncSettings.loads(record["supplies"])
    target.settings.load(lambda spec: sync_problems(target.settings.for_sync(spec)))
    return remember(target) if target.binding else target.settings.for_sync()
