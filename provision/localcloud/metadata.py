"""What a worker learns from its metadata server, and what its service account may do."""

from . import refusals
from .refusals import Refusal
from .world import Node, World

# A worker's GCE_METADATA_HOST holds a secret after the port, as this machine has other users and one address.
PREFIX = "/worker-"
TOKEN_PREFIX = "local-worker-"


def answer(world: World, path: str, flavor: str) -> str:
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
