"""What the laptop needs to know, and to leave behind, to run Ray here."""

from __future__ import annotations

import glob
import os
from typing import Any

from .files import ours, write_private, write_variables
from .metrics import is_listening
from .wire import Channel


def describe(channel: Channel) -> dict[str, Any]:
    site = os.path.join(glob.escape(ours("env")), "lib/python*/site-packages")
    found = [path.split("/") for path in glob.glob(f"{site}/ray-*.dist-info")]
    has_dashboard = bool(glob.glob(f"{site}/aiohttp_cors"))  # it comes with ray[default]
    return {
        "ray": found and found[0][-1][len("ray-") : -len(".dist-info")],
        "python": found and found[0][-3][len("python") :],
        "port": int(os.environ.get("TPUVM_RAY_PORT", "6379")),
        "dashboard_port": int(os.environ.get("TPUVM_DASHBOARD_PORT", "8265")) if has_dashboard else None,
    }


def accepts(channel: Channel, address: str) -> bool:
    host, _, port = address.rpartition(":")
    return is_listening(int(port), host)


def announce(channel: Channel, address: str | None, token: str = "") -> None:
    """For Ray's own processes, and so that a plain `ray.init()` in a job or a shell joins the cluster."""
    write_private(ours("ray-token"), token)
    variables = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN_PATH": ours("ray-token"), "RAY_USAGE_STATS_ENABLED": "0"}
    write_variables("ray", {**variables, "RAY_ADDRESS": address} if address else {})
