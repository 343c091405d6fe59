"""What is installed for this login."""

from __future__ import annotations

import glob
import os
from typing import Any

from . import belongings, chips, code, peers
from .files import home, ours, read_json, system, write_json
from .locks import exclusive, is_held
from .wire import Channel


def survey(channel: Channel, folder: str | None = None) -> dict[str, Any]:
    """What `sync` looks after."""
    return {"code": code.survey(folder) if folder else None, "secrets": belongings.digest(), "peers": peers.digest()}


def observe(channel: Channel, folder: str | None = None, holders: bool = True) -> dict[str, Any]:
    return {
        **survey(channel, folder),
        "deadlines": deadlines(),
        "home": home(),
        "platform": platform(),
        "workdir": read_json(ours("workdir.json"), ""),
        "layers": read_json(ours("layers.json"), {}),
        "environment": environment(),
        "holders": chips.holders() if holders else [],
    }


def platform() -> str:
    return os.environ.get("TPUVM_PLATFORM", "tpu")


def deadlines() -> Any:
    """Those that a warden is enforcing here, if one is."""
    folder = system("var/lib/tpuvm")
    return read_json(f"{folder}/deadlines.json") if is_held(f"{folder}/warden.lock") else None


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
        "left_out": record.get("left_out", []),
        "added": sorted(present - expected),
        "removed": sorted(expected - present),
    }


def stamp(channel: Channel, layers: dict[str, str | None]) -> None:
    """Record the digest of each layer, or with None forget it."""
    with exclusive("layers"):
        merged = {**read_json(ours("layers.json"), {}), **layers}
        write_json(ours("layers.json"), {name: digest for name, digest in merged.items() if digest})


def ping(channel: Channel) -> None:
    pass
