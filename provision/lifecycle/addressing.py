"""From a slice to a route: the login, each worker's address, and the host keys that the cloud vouches for."""

import shutil
from dataclasses import dataclass

from provision.cloud.client import endpoint
from provision.cloud.model import GuestFacts
from provision.errors import BadInput, TpuvmError
from provision.lifecycle.groups import Group
from provision.lifecycle.networking import if_permitted
from provision.lifecycle.target import Target
from provision.spec import gcloud
from provision.spec.names import default_login
from provision.ssh.routes import Host, Route
from provision.state import keys
from provision.waiting import polls
from provision.words import name_workers


@dataclass(frozen=True)
class Login:
    name: str
    through_os_login: bool = False
    key_is_missing: bool = False


def ssh_port() -> int:
    port = gcloud.variable("TPUVM_SSH_PORT") or "22"
    if not (port.isascii() and port.isdigit() and 0 < int(port) < 65536):
        raise BadInput(f"TPUVM_SSH_PORT must be a port number, not {port!r}")
    return int(port)


def require_tunnel_tools(target: Target) -> None:
    if target.spec.tunnel_through_iap and shutil.which("gcloud") is None:
        raise BadInput("tunnel_through_iap needs gcloud", hint="install it: https://cloud.google.com/sdk/docs/install")


def find_login(target: Target, metadata: dict[str, str], register: bool) -> Login:
    """Under OS Login, Google names the login and keeps the keys. The slice's setting beats the project's."""
    setting = metadata.get("enable-oslogin")
    if setting is None:
        setting = (if_permitted(None, target.cloud.compute.project_metadata) or {}).get("enable-oslogin", "")
    if setting.lower() != "true":
        return Login(target.spec.ssh_user or default_login())
    account = target.cloud.caller.account
    if account is None:
        raise BadInput(
            "the project uses OS Login, which needs your account's address, and the credentials do not tell it",
            hint="gcloud config set account you@example.org",
        )
    name, missing = target.cloud.access.os_login(account, keys.public_key(), register)
    return Login(name or default_login(), True, missing and not register)


def _tunnel(target: Target, address: str, hostname: str | None, zone: str, port: int) -> list[str]:
    if jump_host := target.spec.jump_host:
        return ["ssh", "-o", "BatchMode=yes", "-W", f"{address}:{port}", "--", f"ssh://{jump_host}"]
    if not target.spec.tunnel_through_iap:
        return []
    if hostname is None:
        raise TpuvmError(
            "IAP needs the worker's instance name, which comes only from guest attributes, and there are none",
            hint="lift the policy compute.disableGuestAttributesAccess, or use a jump_host",
        )
    where = [f"--project={target.cloud.project}", f"--zone={zone}", "--verbosity=error"]
    # Any ssh may run this, with none of our settings, and a slice that is not at Google must not lead gcloud there.
    elsewhere = [f"CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE={url}"] if (url := endpoint("compute")) else []
    return [
        "env",
        *elsewhere,
        "gcloud",
        "compute",
        "start-iap-tunnel",
        hostname,
        str(port),
        "--listen-on-stdin",
        *where,
    ]


def _guest_facts(target: Target, group: Group, expected: list[bool], seconds: float) -> tuple[list[GuestFacts], bool]:
    """Each worker's facts, waiting for the keys that are `expected`; and whether a policy blocks them."""
    for _ in polls(seconds):
        replies = [target.cloud.tpu.guest_facts(one) for one in group.slices]
        if any(reply is None for reply in replies):
            return [GuestFacts(None, None)] * len(expected), True
        facts = [fact for reply in replies for fact in reply or []]
        late = [index for index, fact in enumerate(facts) if expected[index] and fact.host_key is None]
        if not late:
            break
        for index in late:
            target.events.worker(index, "waiting for its host key")
    return facts, False


def route_to(target: Target, group: Group, login: str, known: Route | None, ask: bool) -> Route:
    """Keys of machines that we know are asked for again only if `ask`. A vouched key never gives way to none."""
    spec, port = target.spec, ssh_port()
    private = spec.internal_ips or spec.tunnel_through_iap or spec.jump_host
    places = [
        (worker.internal_ip if private else worker.external_ip or worker.internal_ip, f"tpu-{one.id}-{index}", one.name)
        for one in group.slices
        for index, worker in enumerate(one.workers)
    ]
    known_keys = {host.machine: host.key for host in known.hosts} if known else {}
    new = [machine not in known_keys for _, machine, _ in places]
    facts, blocked = [GuestFacts(None, None)] * len(places), False
    if ask or any(new) or spec.tunnel_through_iap:
        facts, blocked = _guest_facts(target, group, new, spec.boot_timeout / 5)
    hosts = [
        Host(address, machine, fact.host_key or known_keys.get(machine), node, worker.internal_ip)
        for (address, machine, node), fact, worker in zip(places, facts, group.workers, strict=True)
    ]
    if unvouched := [index for index, host in enumerate(hosts) if host.key is None and new[index]]:
        why = "guest attributes are blocked" if blocked else "they never appeared in guest attributes"
        target.events.warning(f"The host keys of {name_workers(unvouched)} are trusted on first use: {why}.")
    return Route(
        target.place(group.zone),
        login,
        port,
        hosts,
        _tunnel(target, hosts[0].address, facts[0].hostname, group.zone, port),
    )
