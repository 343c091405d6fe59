"""Delete the slice when it has been idle, or has lived, for too long. The startup script runs one on every worker.

Each tells whoever asks, on its internal address, how long it has been idle. The first worker asks only once it has been
idle for long enough itself. Any of them ends a lifetime, the first one first.
"""

from __future__ import annotations

import calendar
import json
import os
import shutil
import socket
import subprocess
import threading
import time
from typing import Any

from . import activity, google, own_slice
from .files import read_json, system, write_private
from .locks import hold, is_held
from .wire import Channel, Failure

_FIRST_GRACE_SECONDS = 30  # for `up` to arrive, however short the idle timeout
_TURN_SECONDS = 30


def _path(name: str) -> str:
    return system(f"var/lib/tpuvm/{name}")


def install(channel: Channel, script: str) -> None:
    """Run the startup script's part now, with admin rights if we have them."""
    admin = shutil.which("sudo") and subprocess.run(["sudo", "-n", "true"], capture_output=True).returncode == 0
    done = subprocess.run([*["sudo", "-n"] * bool(admin), "bash"], input=script, capture_output=True, text=True)
    if done.returncode:
        raise Failure((done.stderr.strip().splitlines() or ["the script failed"])[-1])


class _Warden:
    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings
        self._port = int(os.environ.get("TPUVM_WARDEN_PORT", "8499"))
        self._busy_at = time.time() + max(0, _FIRST_GRACE_SECONDS - settings["idle_timeout"])
        self._started = time.time()
        self._addresses: list[str] = []

    def _idle_for(self) -> float:
        if activity.working(None, self._settings["roots_count"]) or activity.has_shell():
            self._busy_at = time.time()
        elif (worked := activity.last_worked()) > self._started:
            self._busy_at = worked if self._busy_at > time.time() else max(worked, self._busy_at)
        return time.time() - self._busy_at

    def _learn_place(self) -> None:
        self._address = google.metadata("network-interfaces/0/ip")
        nodes = [google.tpu("GET", name) for name in self._settings["nodes"]]
        if any(node["state"] != "READY" for node in nodes):
            raise Failure("the slice is not ready yet")
        self._born = self._settings["since"] or calendar.timegm(
            time.strptime(nodes[0]["createTime"][:19], "%Y-%m-%dT%X")
        )
        addresses = [
            endpoint["ipAddress"]
            for node in nodes
            for endpoint in node["networkEndpoints"][:: len(node.get("networkConfigs", [])) or 1]
        ]
        if len(addresses) > 1 and self._settings["idle_timeout"]:
            listener = socket.create_server((self._address, self._port))
            threading.Thread(target=self._answer, args=(listener,), daemon=True).start()
        self._addresses = addresses

    def _answer(self, listener: socket.socket) -> None:
        while True:
            try:
                with listener.accept()[0] as caller:
                    caller.sendall(b"%f" % self._idle_for())
            except OSError:
                time.sleep(1)

    def _peer_idle_for(self, address: str) -> float:
        try:
            with socket.create_connection((address, self._port), 10) as peer:
                return float(peer.recv(64))
        except (OSError, ValueError):
            return 0  # a worker that cannot be reached is not idle

    def overdue(self) -> str | None:
        if not self._addresses:
            self._learn_place()
        idle, lifetime = self._settings["idle_timeout"], self._settings["max_lifetime"]
        turn = self._addresses.index(self._address)
        if lifetime and time.time() > self._born + lifetime + min(turn, 10) * _TURN_SECONDS:
            return "its lifetime is over"
        if not idle or self._idle_for() < idle or turn > 0:
            return None
        everywhere = all(self._peer_idle_for(address) >= idle for address in self._addresses[1:])
        return "it is idle" if everywhere and self._idle_for() >= idle else None


def main(settings: dict[str, Any]) -> None:
    """New settings end the warden that has the old ones, which this one then follows."""
    if settings == read_json(_path("deadlines.json")) and is_held(_path("warden.lock")):
        return
    write_private(_path("deadlines.json"), json.dumps(settings), 0o644)
    os.umask(0o022)
    limits = [seconds for seconds in (settings["idle_timeout"], settings["max_lifetime"]) if seconds]
    with hold(_path("warden.lock")):
        warden, said = _Warden(settings), ""
        while limits and read_json(_path("deadlines.json")) == settings:
            try:
                if reason := warden.overdue():
                    print(time.strftime("%F %T"), "deleting the slice:", reason, flush=True)
                    own_slice.end(settings["nodes"][0], "down")
            except Exception as error:  # whatever it is, the bill runs on if we stop trying
                if said != (said := f"{type(error).__name__}: {error}"):
                    print(time.strftime("%F %T"), said, flush=True)
            time.sleep(max(0.5, min(20, min(limits) / 8)))
        os._exit(0)  # with the lock held, so that the port is free before the next one starts
