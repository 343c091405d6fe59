"""How to reach each worker, kept as an OpenSSH config that Ansible and editors can use too."""

import contextlib
import hashlib
import json
import os
import shlex
import shutil
import stat
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from provision.errors import TpuvmError
from provision.resources import render
from provision.state import home, keys
from provision.state.bindings import slice_folder

KEEP_SECONDS = 4 * 3600  # A connection stays open this long after its last use.
_LONGEST_SOCKET_FOLDER = 70  # A socket's path ends near 104 bytes, and ssh adds 17 to our 13.


@dataclass(frozen=True)
class Host:
    address: str
    machine: str  # This names one worker of one node, so a recreated slice gets new ones.
    key: str | None = None  # The cloud vouches for this key. Without one, the first key seen is trusted.
    node: str = ""
    internal: str = ""  # Other workers find it at this address.


@dataclass(frozen=True)
class Route:
    place: str  # This is the cloud, project and zone that it leads to.
    login: str
    port: int
    hosts: list[Host]
    # This command reaches worker 0, and the other workers are reached through that one.
    tunnel: list[str] = field(default_factory=list)


def alias(name: str, index: int) -> str:
    return f"{name}.{index}"  # A slice's name has no dot, so no two aliases collide.


def config_path(name: str) -> Path:
    return slice_folder(name) / "ssh_config"


def known_hosts_path(name: str) -> Path:
    return slice_folder(name) / "known_hosts"


def _socket_folder() -> Path:
    own = home.path("run")
    if len(bytes(own)) <= _LONGEST_SOCKET_FOLDER:
        return own
    return Path("/tmp", f"tpuvm-{os.getuid()}-{hashlib.sha256(bytes(own)).hexdigest()[:10]}")


def prepare_sockets() -> Path:
    home.folder()
    folder = _socket_folder()
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise TpuvmError(f"{folder} is open to others, so it cannot hold SSH connections", hint="remove it")
    return folder


def socket_name(route: Route, index: int) -> str:
    return hashlib.sha256(repr((route.login, route.port, route.hosts[index], route.tunnel)).encode()).hexdigest()[:12]


def socket_path(route: Route, index: int) -> Path:
    return _socket_folder() / socket_name(route, index)


def _to_stored(route: Route) -> dict[str, Any]:
    hosts = [
        {
            "address": host.address,
            "machine": host.machine,
            "key": host.key,
            "node": host.node,
            "internal": host.internal,
        }
        for host in route.hosts
    ]
    return {"place": route.place, "login": route.login, "port": route.port, "hosts": hosts, "tunnel": route.tunnel}


def _from_stored(stored: dict[str, Any]) -> Route:
    hosts = [
        Host(host["address"], host["machine"], host.get("key"), host.get("node", ""), host.get("internal", ""))
        for host in stored["hosts"]
    ]
    return Route(stored["place"], stored["login"], stored["port"], hosts, stored.get("tunnel", []))


def load(name: str) -> Route | None:
    try:
        return _from_stored(json.loads(home.path("slices", name, "route.json").read_text()))
    except (FileNotFoundError, ValueError, TypeError, KeyError):
        return None  # It is only a cache, so the cloud is asked again.


def _quoted(path: Path) -> str:
    return '"' + str(path).replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


def _proxy(name: str, route: Route, index: int) -> str:
    if not route.tunnel:
        return ""
    destination = f"{route.hosts[index].address}:{route.port}"
    through_first = ["ssh", "-F", str(config_path(name)), "-W", destination, alias(name, 0)]
    return shlex.join(through_first if index else route.tunnel).replace("%", "%%")


def save(name: str, route: Route) -> None:
    known_hosts = known_hosts_path(name)
    unvouched = {host.machine for host in route.hosts if host.key is None}
    earlier = known_hosts.read_text().splitlines() if known_hosts.exists() else []
    lines = [line for line in earlier if line.partition(" ")[0] in unvouched]
    lines += [f"{host.machine} {host.key}" for host in route.hosts if host.key]
    home.write_atomically(known_hosts, "".join(f"{line}\n" for line in lines))
    hosts = [
        {
            "alias": alias(name, index),
            "address": host.address,
            "key_alias": host.machine,
            "checking": "yes" if host.key else "accept-new",
            "socket": _quoted(socket_path(route, index)),
            "proxy": _proxy(name, route, index),
        }
        for index, host in enumerate(route.hosts)
    ]
    config = render(
        "ssh_config.j2",
        hosts=hosts,
        login=route.login,
        port=route.port,
        identity=_quoted(keys.private_key()),
        known_hosts=_quoted(known_hosts),
        keep_seconds=KEEP_SECONDS,
        connect_seconds=30 if route.tunnel else 10,
    )
    home.write_atomically(config_path(name), config)
    home.write_atomically(slice_folder(name) / "route.json", json.dumps(_to_stored(route)))


def forget(name: str) -> None:
    for file in ("route.json", "ssh_config", "known_hosts", "sent.json"):
        home.path("slices", name, file).unlink(missing_ok=True)
    shutil.rmtree(home.path("slices", name, "peers"), ignore_errors=True)
    if not any(home.path("slices").glob("*/route.json")):
        with contextlib.suppress(OSError):
            _socket_folder().rmdir()
