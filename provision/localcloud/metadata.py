"""What a worker learns from its metadata server, and what its service account may do."""

import asyncio
import hashlib
import math
import time

from . import refusals
from .machines import TOKEN_PREFIX
from .refusals import Refusal
from .world import Node, World

# A worker's GCE_METADATA_HOST holds a secret after the port, as this machine has other users and one address.
PREFIX = "/worker-"
_POLL_SECONDS = 0.1


def etag(value: str) -> str:
    return hashlib.sha256(value.encode()).hexdigest()[:16]


async def answer(world: World, path: str, query: dict[str, str], flavor: str) -> str:
    """As on Google, a wait without `last_etag` misses a change that came before the request."""
    value = _read(world, path, flavor)
    if query.get("wait_for_change", "").lower() != "true":
        return value
    timeout = query.get("timeout_sec")
    if timeout is not None and not timeout.isdecimal():
        raise refusals.invalid("timeout_sec takes a whole number")
    deadline = time.monotonic() + (int(timeout) if timeout else math.inf)
    known = query.get("last_etag", etag(value))
    while etag(value) == known and time.monotonic() < deadline:
        await asyncio.sleep(_POLL_SECONDS)
        value = _read(world, path, flavor)
    return value


def _read(world: World, path: str, flavor: str) -> str:
    secret, _, key = path.removeprefix(PREFIX).partition("/computeMetadata/v1/")
    found = [(node, machine) for node in world.nodes.values() for machine in node.machines if machine.secret == secret]
    if not found or flavor != "Google":
        raise Refusal("PERMISSION_DENIED", "Missing Metadata-Flavor:Google header, or no such worker.")
    node, machine = found[0]
    token = f'{{"access_token": "{TOKEN_PREFIX}{secret}", "token_type": "Bearer", "expires_in": 3600}}'
    values = {
        **{f"instance/attributes/{name}": value for name, value in node.body.get("metadata", {}).items()},
        "instance/attributes/accelerator-type": node.hardware.type,
        "instance/attributes/agent-worker-number": str(node.machines.index(machine)),
        "instance/network-interfaces/0/ip": machine.internal_ip,
        "instance/preempted": "TRUE" if machine.preempted else "FALSE",
        "instance/service-accounts/default/email": node.body["serviceAccount"]["email"],
        "instance/service-accounts/default/token": token,
        "project/project-id": node.project,
    }
    if key not in values:
        raise refusals.not_found(key)
    return str(values[key])


def holder(world: World, token: str) -> Node | None:
    """The node whose service account has this token."""
    owners = (n for n in world.nodes.values() for machine in n.machines if TOKEN_PREFIX + machine.secret == token)
    return next(owners, None)


def admit(world: World, node: Node, path: str) -> None:
    if not any(scope.endswith("/cloud-platform") for scope in node.body["serviceAccount"]["scope"]):
        raise Refusal("PERMISSION_DENIED", "Request had insufficient authentication scopes.")
    if world.conditions.powerless_workers or not path.startswith(f"/v2/projects/{node.project}/"):
        raise Refusal("PERMISSION_DENIED", f"Permission denied on '{path}' for the worker's service account")
