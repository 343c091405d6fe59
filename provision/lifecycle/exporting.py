"""Our workers as other tools want them: an Ansible inventory, and SSH aliases."""

import os
import shlex
from pathlib import Path
from typing import Any

from provision.errors import BadInput
from provision.ssh import routes
from provision.ssh.routes import Route
from provision.state import bindings, home

_TAKEN = ("all", "ungrouped", "workers")


def known_routes() -> dict[str, Route]:
    """Of every name that was last seen up."""
    return {name: route for name in bindings.all_names() if (route := routes.load(name))}


def inventory(slices: dict[str, Route]) -> dict[str, Any]:
    """It holds no address to dial: those are in each slice's SSH config, which `up` keeps right."""
    groups = {}
    for name, route in slices.items():
        nodes = list(dict.fromkeys(host.node for host in route.hosts))
        hosts = {
            routes.alias(name, index): {"variables_worker": index, "variables_slice": nodes.index(host.node)}
            for index, host in enumerate(route.hosts)
        }
        own = {
            "ansible_ssh_args": shlex.join(["-F", str(routes.config_path(name))]),
            "variables_addresses": [host.internal for host in route.hosts],
        }
        groups[name.replace("-", "_") + "_slice" * (name in _TAKEN)] = {"hosts": hosts, "vars": own}
    shared = {
        "ansible_python_interpreter": "python3",
        "ansible_pipelining": True,
        "ansible_remote_tmp": "$HOME/.tpuvm/tmp",
    }
    return {"all": {"children": {"workers": {"children": groups, "vars": shared}}}}


def include_line() -> str:
    """It takes in every slice's own config, so it is right for slices that are yet to come."""
    return 'Include "{}"'.format(str(home.path("slices", "*", "ssh_config")).replace('"', '\\"'))


def install_include() -> tuple[Path, bool]:
    """The user's SSH config, and whether the line had to be added. At its top, since below a Host it is that host's."""
    path = Path.home() / ".ssh/config"
    real, line = path.resolve(), os.fsencode(include_line())
    content = real.read_bytes() if real.exists() else b""
    if line in content.splitlines():
        return path, False
    if real.exists() and not os.access(real, os.W_OK):
        raise BadInput(f"{real} is read-only", hint=f"put this at the top of whatever writes it: {include_line()}")
    real.parent.mkdir(mode=0o700, exist_ok=True)
    home.write_atomically(real, line + b"\n" + content, real.stat().st_mode & 0o777 if real.exists() else 0o600)
    return path, True
