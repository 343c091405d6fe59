"""Everything the local cloud knows. Only the event loop's thread touches it."""

import asyncio
import ipaddress
import itertools
import os
import secrets
import socket
import time
from collections.abc import Coroutine
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .hardware import Hardware
from .machines import Machine
from .refusals import Json, Refusal

if TYPE_CHECKING:
    from .harsh import Harsh

INTERNAL_RANGE = ipaddress.IPv4Network("127.64.0.0/10")
EXTERNAL_RANGE = ipaddress.IPv4Network("127.128.0.0/10")
COMPUTE = "https://www.googleapis.com/compute/v1/"
DEFAULT_ACCOUNT = "100000000000-compute@developer.gserviceaccount.com"


def now(offset: float = 0) -> str:
    return datetime.fromtimestamp(time.time() + offset, UTC).isoformat().replace("+00:00", "Z")


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@dataclass
class Conditions:
    """How the cloud behaves at the moment. `POST /local/conditions` sets any of these."""

    pace: float = 0.4  # seconds that each step of an operation takes
    boot_lead: float = 0  # seconds for which workers are up, and run their startup script, before READY
    preempted_key: bool = True  # `instance/preempted` turns TRUE, which Google promises only for Compute Engine
    preemption_notice: float = 0  # seconds from that key to the shutdown's signals
    shutdown_grace: float = 30  # seconds from those signals to the end; 0 ends a worker with no signal
    external_workers: bool = False  # the caller boots machines of its own at the workers' addresses
    preemption_lag: float = 0  # seconds for which a preempted node is still READY
    preempted_state: str = "PREEMPTED"  # what a node that is not queued then becomes; "GONE" removes it
    hidden_when_active: list[str] = field(default_factory=list)  # a queued node's fields, not shown from ACTIVE on
    update_when_stopped: bool = True  # whether a STOPPED node takes a PATCH
    page_size: int = 20
    empty_pages: bool = False  # every page of results follows an empty one that carries a token
    operation_metadata: str = "google.cloud.common.OperationMetadata"
    # Or "blocked" by policy, "never" published, "differs" from the key that sshd serves, or "stale": differs if late.
    guest_attributes: str = "normal"
    host_key_delay: float = 0  # seconds for which a worker's host key is late, from when it is first asked for
    unpublished_status: str = ""  # "INVALID_ARGUMENT" or "NOT_FOUND": the error meanwhile, in place of a keyless reply
    zones: dict[str, str] = field(default_factory=dict)  # zone: one of refusals.CONDITIONS
    quota: dict[str, int] = field(default_factory=dict)  # zone: cores
    unreachable: list[str] = field(default_factory=list)  # zones that a list of all zones leaves out
    denied: list[str] = field(default_factory=list)  # permissions that the caller lacks
    powerless_workers: bool = False  # their service account has no role
    socket_forwarding: bool = True  # sshd's AllowStreamLocalForwarding
    nat: bool = False  # every network has Cloud NAT
    private_google_access: bool = True  # of every subnet
    api_disabled: bool = False
    login_expired: bool = False  # tokens that were issued are refused, and so is a request for a new one
    narrow_scopes: bool = False  # the caller's token lacks the cloud-platform scope
    quota_projects: dict[str, str] = field(default_factory=dict)  # project: "disabled" or "denied"
    caller_address: str = "203.0.113.10"  # the laptop, as firewall rules see it; never dialled
    caller_inside: bool = False  # the laptop is on the slices' network
    clock_offset: float = 0  # added to creation times
    worker_variables: dict[str, str] = field(default_factory=dict)  # for workers made from now on


@dataclass
class Project:
    name: str
    networks: set[str] = field(default_factory=lambda: {"default"})
    firewalls: dict[str, Json] = field(default_factory=dict)
    metadata: dict[str, str] = field(default_factory=dict)
    disks: dict[str, Json] = field(default_factory=dict)  # by "zone/name"

    def __post_init__(self) -> None:
        everything = [{"IPProtocol": protocol, "ports": ["0-65535"]} for protocol in ("tcp", "udp")]
        for name, source, allowed in (
            ("default-allow-ssh", "0.0.0.0/0", [{"IPProtocol": "tcp", "ports": ["22"]}]),
            ("default-allow-internal", str(INTERNAL_RANGE), [*everything, {"IPProtocol": "icmp"}]),
        ):
            self.add_rule({"name": name, "priority": 65534, "sourceRanges": [source], "allowed": allowed}, "default")

    def add_rule(self, rule: Json, network: str, age: float = 0) -> None:
        base = f"{COMPUTE}projects/{self.name}/global"
        self.firewalls[rule["name"]] = {
            "kind": "compute#firewall",
            "id": str(secrets.randbits(62)),
            "creationTimestamp": now(age),
            "direction": "INGRESS",
            "priority": 1000,
            "disabled": False,
            "description": "",
            **rule,
            "network": f"{base}/networks/{network}",
            "selfLink": f"{base}/firewalls/{rule['name']}",
        }


@dataclass
class Node:
    project: str
    zone: str
    hardware: Hardware
    body: Json  # as GET returns it
    machines: list[Machine] = field(default_factory=list)
    busy: bool = False  # an operation is running on it

    @property
    def name(self) -> str:
        return str(self.body["name"])


@dataclass
class QueuedRequest:
    project: str
    zone: str
    hardware: Hardware
    body: Json
    life: "asyncio.Task[None] | None" = None

    @property
    def state(self) -> str:
        return str(self.body["state"]["state"])

    def node_names(self) -> list[str]:
        return [f"{spec['parent']}/nodes/{spec['nodeId']}" for spec in self.body["tpu"]["nodeSpec"]]


class World:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.token = secrets.token_urlsafe(32)
        self.port = 0
        self.ssh_port = free_port()
        self.warden_port = free_port()
        self.stopping = asyncio.Event()
        self.conditions = Conditions()
        self.projects: dict[str, Project] = {}
        self.nodes: dict[str, Node] = {}
        self.requests: dict[str, QueuedRequest] = {}
        self.operations: dict[str, Json] = {}
        self.answered: dict[str, Json] = {}  # operations by requestId
        self.issued_tokens: dict[str, float] = {}  # token: when it expires
        self.login_keys: dict[str, set[str]] = {}  # OS Login: account to keys
        self.host_keys_asked: dict[str, float] = {}  # host key: when it was first asked for
        self.other_host_keys: dict[str, str] = {}  # host key: the wrong one that is published in its place
        self.faults: list[Json] = []
        self.harsh: Harsh | None = None
        self.calls: list[Json] = []
        self._tasks: set[asyncio.Task[None]] = set()
        # Two local clouds on one machine differ in port already; this keeps their addresses apart too.
        self._addresses = itertools.count(os.getpid() % 60 * 65536 + 2)

    def project(self, name: str) -> Project:
        if name not in self.projects:
            self.projects[name] = Project(name)
        return self.projects[name]

    def next_addresses(self) -> tuple[str, str]:
        offset = next(offset for offset in self._addresses if offset % 256 not in (0, 255))
        return str(INTERNAL_RANGE[offset]), str(EXTERNAL_RANGE[offset])

    def spawn(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def step(self) -> None:
        await asyncio.sleep(self.conditions.pace)

    def require(self, permission: str, resource: str) -> None:
        if permission in self.conditions.denied:
            raise Refusal("PERMISSION_DENIED", f"Permission '{permission}' denied on '{resource}'")
