"""Tell at a sync that the packages are out of date. Reading the project is slow, so it waits for a file to change."""

import json
import os
from collections.abc import Collection
from pathlib import Path

from provision.agent.files import read_json
from provision.context.context import Context
from provision.errors import BadInput
from provision.operations.sync_cache import settings_digest
from provision.state import bindings, home

# A new file of one of these names becomes an input, so its absence is recorded too.
_POSSIBLE_INPUTS = ("uv.lock", "poetry.lock", "pylock.toml", ".python-version", "uv.toml", "setup.py", "setup.cfg")


def warn(ctx: Context, edited: Collection[Path]) -> None:
    """`edited` are the files that this sync has replaced."""
    if ctx.binding is None:
        return
    record = bindings.slice_folder(ctx.name) / "lock-inputs.json"
    remembered = read_json(str(record), {})
    # Other settings may name other files.
    digest = settings_digest(ctx)
    stamps = remembered["stamps"] if remembered.get("settings") == digest else {}
    if stamps and stamps == _stamps(stamps):
        return
    inputs, is_stale = _look(ctx)
    stamps = _stamps([str(path) for path in inputs])
    home.write_atomically(record, json.dumps({"settings": digest, "stamps": stamps}))
    if is_stale or ctx.settings.lock_path.resolve() in edited:
        project = ctx.settings.lock_path.resolve().parent
        names = {os.path.relpath(path, project) for path in inputs if path in edited}
        changed = " and ".join(sorted(names)) or "The requirements"
        ctx.events.warning(f"{changed} changed, and sync installs nothing: `tpuvm up` updates the packages.")


def _stamps(paths: Collection[str]) -> dict[str, list[int]]:
    stamps = {}
    for path in paths:
        try:
            status = os.stat(path)
            stamps[path] = [status.st_mtime_ns, status.st_size]
        except OSError:
            stamps[path] = []
    return stamps


def _look(ctx: Context) -> tuple[list[Path], bool]:
    from provision.environments.lockfile import read_lock
    from provision.operations.lock import locker_of

    inputs = [
        ctx.settings.lock_path.resolve(),
        *([ctx.settings.config.path.resolve()] if ctx.settings.config else []),
    ]
    try:
        ctx.settings.load()
        lock, locker = read_lock(ctx.settings.lock_path), locker_of(ctx)
        if lock is None or ctx.spec.image:
            return inputs, False
        is_stale = not locker.is_fresh(lock)
    except BadInput:
        return [], True
    requirements = locker.requirements
    inputs += [*requirements.files, *(requirements.base / name for name in _POSSIBLE_INPUTS)]
    # A folder's time changes when something appears in it, such as a new member of a workspace.
    members = requirements.project.members() if requirements.project else []
    return [*inputs, *(member.parent for member in members)], is_stale
