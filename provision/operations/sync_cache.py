"""Keep the settings that `sync` needs. The schema is slow to import, so unchanged ones are not validated again."""

import dataclasses
import hashlib
import json
import os
import re

from provision.agent.files import read_bytes, read_json
from provision.context.context import Context
from provision.spec.secrets import sync_problems
from provision.spec.sync_settings import SyncSettings
from provision.state import bindings, home

_RELEVANT_VARIABLES = re.compile(r"TPUVM_(?!CONFIG$|SSH_PORT$)|HOME$")


def settings_digest(ctx: Context) -> str:
    """Return a digest of everything that the sync settings are worked out from."""
    settings = ctx.settings
    config = settings.config.path if settings.config else ""
    sources = [
        [field.name for field in dataclasses.fields(SyncSettings)],  # Another release may keep other fields.
        str(config or settings.default_workdir()),
        [read_bytes(str(path)).hex() for path in (config, home.user_config())],
        sorted((name, value) for name, value in settings.variables.items() if _RELEVANT_VARIABLES.match(name)),
        settings.flags.get("workdir") and os.path.abspath(settings.flags["workdir"]),
    ]
    return hashlib.sha256(json.dumps(sources).encode()).hexdigest()


def remember(ctx: Context) -> SyncSettings:
    sync_settings = ctx.settings.for_sync()
    record = {"digest": settings_digest(ctx), "supplies": sync_settings.dumps()}
    home.write_atomically(bindings.slice_folder(ctx.name) / "supplies.json", json.dumps(record))
    return sync_settings


def recall(ctx: Context) -> SyncSettings:
    record = read_json(str(home.path("slices", ctx.name, "supplies.json")), {}) if ctx.binding else {}
    if record.get("digest") == settings_digest(ctx):
        return SyncSettings.loads(record["supplies"])
    ctx.settings.load(lambda spec: sync_problems(ctx.settings.for_sync(spec)))
    return remember(ctx) if ctx.binding else ctx.settings.for_sync()
