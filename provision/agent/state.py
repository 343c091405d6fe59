"""What is installed for this login."""

from __future__ import annotations

import glob
import json
import os
from typing import Any

from . import chips, code
from .files import exclusive, home, ours, read_json, sha256, write_private
from .wire import Channel


def observe(channel: Channel, folder: str | None = None) -> dict[str, Any]:
    secrets = ours("secrets.sh")
    return {
        "home": home(),
        "platform": os.environ.get("TPUVM_PLATFORM", "tpu"),
        "workdir": read_json(ours("workdir.json"), ""),
        "layers": read_json(ours("layers.json"), {}),
        "environment": environment(),
        "secrets": sha256(secrets) if os.path.exists(secrets) else None,
        "code": code.survey(folder) if folder else None,
        "holders": chips.holders(),
    }


def environment() -> dict[str, Any] | None:
    """The record that the environment role left, and the packages added or removed since."""
    record = read_json(ours("env", "tpuvm.json"))
    if record is None or not os.path.exists(ours("env", "bin", "python")):
        return None
    found = glob.glob(os.path.join(glob.escape(ours("env")), "lib/python*/site-packages/*.dist-info"))
    present = {os.path.splitext(os.path.basename(path))[0] for path in found}
    expected = set(record["distributions"])
    return {
        "identity": record["identity"],
        "lock": record["lock"]["digest"],
        "definition": record["lock"]["environment"],
        "added": sorted(present - expected),
        "removed": sorted(expected - present),
    }


def stamp(channel: Channel, layers: dict[str, str | None]) -> None:
    """Record the digest of each layer, or with None forget it."""
    with exclusive("layers"):
        merged = {**read_json(ours("layers.json"), {}), **layers}
        write_private(ours("layers.json"), json.dumps({name: digest for name, digest in merged.items() if digest}))


def store_secrets(channel: Channel, script: str) -> None:
    if script:
        write_private(ours("secrets.sh"), script)
    elif os.path.exists(ours("secrets.sh")):
        os.remove(ours("secrets.sh"))


def ping(channel: Channel) -> None:
    pass
