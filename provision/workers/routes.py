"""From a slice to a route: the login, each worker's address, and the host keys that the cloud vouches for."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass

from provision.cloud.config import CloudConfig
from provision.cloud.group import Group
from provision.errors import BadInput
from provision.slices.firewall import if_permitted
from provision.spec.model import Spec
from provision.spec.names import default_login
from provision.ssh.routes import Host, Route
from provision.state import keys
from provision.workers import tunnels
from provision.workers.access import SliceAccess
from provision.workers.host_keys import HostKeys

# With any of these, OS Login wants more than the plain key that a batch ssh can offer.
_OS_LOGIN_MODES = {
    "enable-oslogin-2fa": "two-factor authentication",
    "enable-oslogin-sk": "a security key",
    "enable-oslogin-certificates": "an SSH certificate",
}


@dataclass(frozen=True)
class Login:
    name: str
    through_os_login: bool = False
    key_is_missing: bool = False
    unsupported_modes: tuple[str, ...] = ()  # These are metadata keys.

    def unsupported(self) -> BadInput | None:
        """Why OS Login will not let tpuvm in, if that is known."""
        if not self.unsupported_modes:
            return None
        wants = " and ".join(f"{_OS_LOGIN_MODES[key]} ({key})" for key in self.unsupported_modes)
        settings = ", ".join(f'{key}: "FALSE"' for key in self.unsupported_modes)
        hint = f"if your organisation allows it, create the slice with `metadata: {{{settings}}}`"
        if self.unsupported_modes == ("enable-oslogin-2fa",):
            hint += "; or act as a service account: gcloud config set auth/impersonate_service_account ACCOUNT"
        return BadInput(f"OS Login asks for {wants}, and tpuvm logs in with a plain key and no prompt", hint=hint)


def require_tunnel_tools(spec: Spec, config: CloudConfig | None = None) -> None:
    is_inside = config is not None and config.controller_address is not None
    if spec.tunnel_through_iap and not is_inside and shutil.which("gcloud") is None:
        raise BadInput("tunnel_through_iap needs gcloud", hint="install it: https://cloud.google.com/sdk/docs/install")


def find_login(access: SliceAccess, metadata: dict[str, str], *, register: bool) -> Login:
    """Under OS Login, Google names the login and keeps the keys. The slice's setting beats the project's."""
    cloud = access.cloud
    if metadata.get("enable-oslogin", "true").lower() == "true":
        of_project = if_permitted(None, cloud.compute.project_metadata)
        metadata = {**of_project, **metadata} if of_project else metadata
    enabled = {key for key, value in metadata.items() if value.lower() == "true"}
    if "enable-oslogin" not in enabled:
        return Login(access.spec.ssh_user or default_login())
    account = cloud.caller.principal
    if account is None:
        hint = "gcloud config set account you@example.org"
        if access.cloud_config.local:
            hint = f"export CLOUDSDK_CORE_ACCOUNT=you@example.org, or {hint}; the local cloud takes any address"
        raise BadInput(
            "OS Login is on, which needs your account's address, and the credentials do not tell it", hint=hint
        )
    if account.endswith(".gserviceaccount.com"):
        enabled.discard("enable-oslogin-2fa")  # Google's sshd settings exempt service accounts.
    name, missing = cloud.access.os_login(account, keys.public_key(), register)
    return Login(
        name or default_login(),
        through_os_login=True,
        key_is_missing=missing and not register,
        unsupported_modes=tuple(key for key in _OS_LOGIN_MODES if key in enabled),
    )


def route_to(
    access: SliceAccess,
    group: Group,
    login: str,
    known: Route | None,
    ask: bool,
    wait_seconds: float = 0,
    check_slice: Callable[[], object] = lambda: None,
) -> Route:
    """Keys of machines that we know are asked for again only if `ask`."""
    spec, port = access.spec, access.cloud_config.ssh_port
    if access.cloud_config.controller_address:
        spec = spec.replace(internal_ips=True, tunnel_through_iap=False, jump_host=None)
    private = spec.internal_ips or spec.tunnel_through_iap or spec.jump_host
    host_keys = HostKeys(access, group, known, check_slice)
    chosen = host_keys.choose(ask, wait_seconds)
    nodes = [one.name for one in group.slices for _ in one.workers]
    hosts = []
    for worker, machine, key, node in zip(group.workers, host_keys.machines, chosen, nodes, strict=True):
        address = worker.internal_ip if private else worker.external_ip or worker.internal_ip
        hosts.append(Host(address, machine, key, node, worker.internal_ip))
    tunnel = []
    if spec.jump_host:
        tunnel = tunnels.through_jump_host(spec.jump_host, hosts[0].address, port)
    elif spec.tunnel_through_iap:
        tunnel = tunnels.through_iap(
            access.cloud_config, access.cloud.project, group.zone, host_keys.first_hostname(wait_seconds)
        )
    # A route with no place is never taken for the slice's, so no command runs on workers that are in the wrong order.
    place = access.ref.place(access.cloud.project, group.zone) if group.first.workers_numbered else ""
    return Route(place, login, port, hosts, tunnel)
