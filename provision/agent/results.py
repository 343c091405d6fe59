"""Hand files back to the laptop: for each an entry, then its content."""

from __future__ import annotations

import glob
import os
import stat

from . import presence
from .files import home, workdir
from .protocol_sync import SendResults
from .wire import DATA, ENTRY, Channel


@SendResults.handler
def send(channel: Channel, request: SendResults) -> int:
    """A relative path starts from the synced folder."""
    if request.path == "~" or request.path.startswith("~/"):
        base, path = home(), request.path[2:]
    else:
        base, path = workdir(), request.path
    whole = os.path.normpath(os.path.join(base, path))
    found = [whole] if os.path.exists(whole) else sorted(glob.glob(os.path.join(glob.escape(base), path)))
    top = os.path.commonpath([os.path.dirname(os.path.normpath(one)) for one in found]) if found else ""
    with presence.busy():
        for one in found:
            _send(channel, os.path.realpath(one), os.path.relpath(one, top))
    return len(found)


def _send(channel: Channel, path: str, name: str) -> None:
    try:
        status = os.lstat(path)
        entry = {"name": name, "executable": bool(status.st_mode & 0o100), "time": status.st_mtime}
        if stat.S_ISLNK(status.st_mode):
            channel.send_json(ENTRY, {**entry, "kind": "link", "target": os.readlink(path)})
        elif stat.S_ISDIR(status.st_mode):
            channel.send_json(ENTRY, {**entry, "kind": "folder"})
            for child in sorted(os.listdir(path)):
                _send(channel, os.path.join(path, child), f"{name}/{child}")
        elif stat.S_ISREG(status.st_mode):
            with open(path, "rb") as file:
                channel.send_json(ENTRY, {**entry, "kind": "file"})
                for chunk in iter(lambda: file.read(1 << 18), b""):
                    channel.send(DATA, chunk)
    except FileNotFoundError:
        pass  # A running job has just removed it.
