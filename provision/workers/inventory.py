"""Our workers as an Ansible inventory."""

import shlex
from typing import Any

from provision.ssh import routes
from provision.ssh.routes import Route
from provision.state import bindings

_TAKEN = ("all", "ungrouped", "workers")


def known_routes() -> dict[str, Route]:
    """Return the route of every name that was last seen up."""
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
        group = f"{name}_slice" if name in _TAKEN else name.replace("-", "_")
        groups[group] = {"hosts": hosts, "vars": own}
    shared = {
        "ansible_python_interpreter": "python3",
        "ansible_pipelining": True,
        "ansible_remote_tmp": "$HOME/.tpuvm/tmp",
    }
    return {"all": {"children": {"workers": {"children": groups, "vars": shared}}}}
