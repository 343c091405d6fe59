"""Everything the local cloud knows. Only the event loop's thread touches it."""

import asyncio
import ipaddress
import itertools
import os
import secrets
import socket
import time
from collections.abc import Coroutine
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from .buckets import Bucket, Upload
from .conditions import Conditions
from .gce.model import Engine, Instance
from .hardware import Hardware
from .harsh import Harsh
from .machines import Machine
from .refusals import Json, Refusal
from .roles import IamPolicy, matches

INTERNAL_RANGE = ipaddress.IPv4Network("127.64.0.0/10")
EXTERNAL_RANGE = ipaddress.IPv4Network("127.128.0.0/10")
COMPUTE = "https://www.googleapis.com/compute/v1/"
PROJECT_NUMBER = "100000000000"
DEFAULT_ACCOUNT = f"{PROJECT_NUMBER}-compute@developer.gserviceaccount.com"
GROUPS_ACCOUNT = f"{PROJECT_NUMBER}@cloudservices.gserviceaccount.com"  # A managed group makes its VMs as this.
OS_LOGIN_POLICY = "compute.requireOsLogin"
# Each call is answered in a task of its own, in which this names the VM's service account that made it, if one did.
BY_SERVICE_ACCOUNT: ContextVar[str | None] = ContextVar("BY_SERVICE_ACCOUNT", default=None)


def now(offset: float = 0) -> str:
    return datetime.fromtimestamp(time.time() + offset, UTC).isoformat().replace("+00:00", "Z")


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@dataclass
class Project:
    name: str
    networks: set[str] = field(default_factory=lambda: {"default"})
    firewalls: dict[str, Json] = field(default_factory=dict)
    metadata: dict[str, str] = field(default_factory=dict)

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
    body: Json  # This is the node as GET returns it.
    machines: list[Machine] = field(default_factory=list)
    busy: bool = False  # An operation is running on it.

    @property
    def name(self) -> str:
        return str(self.body["name"])

    @property
    def metadata(self) -> dict[str, str]:
        return dict(self.body.get("metadata", {}))

    @property
    def network(self) -> str:
        return str(self.body["networkConfig"]["network"])

    @property
    def tags(self) -> list[str]:
        return list(self.body.get("tags", []))

    @property
    def account(self) -> str:
        return str(self.body["serviceAccount"]["email"])

    @property
    def scopes(self) -> list[str]:
        return list(self.body["serviceAccount"]["scope"])


# Local machines belong to a node of the TPU API, or to an instance of Compute Engine.
Host = Node | Instance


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
        self.watchdog_port = free_port()
        self.stopping = asyncio.Event()
        # Each startup script may run Ansible, and those of a large pod would together take all of the memory here.
        self.startup_turns = asyncio.Semaphore(32)
        self.conditions = Conditions()
        self.projects: dict[str, Project] = {}
        self.project_policy = IamPolicy()  # All projects share it.
        self.account_policies: dict[str, IamPolicy] = {}  # The keys are service accounts.
        self.routers: dict[str, Json] = {}
        self.google_access: dict[str, bool] = {}  # This maps a subnet's path to what it was updated to.
        self.nodes: dict[str, Node] = {}
        self.requests: dict[str, QueuedRequest] = {}
        self.engine = Engine()
        self.buckets: dict[str, Bucket] = {}
        self.uploads: dict[str, Upload] = {}
        self.storage_calls: list[Json] = []
        self.operations: dict[str, Json] = {}
        self.answered: dict[str, Json] = {}  # This maps a requestId to its operation.
        self.issued_tokens: dict[str, float] = {}  # This maps a token to when it expires.
        self.login_keys: dict[str, set[str]] = {}  # This maps an OS Login account to its keys.
        self.host_keys_asked: dict[str, float] = {}  # This maps a host key to when it was first asked for.
        # This maps a host key to the wrong one that is published in its place.
        self.other_host_keys: dict[str, str] = {}
        self.faults: list[Json] = []
        self.harsh: Harsh | None = None
        self.calls: list[Json] = []
        self._tasks: set[asyncio.Task[None]] = set()
        # Two local clouds on one machine differ in port already; this keeps their addresses apart too.
        self._addresses = itertools.count(os.getpid() % 60 * 65536 + 2)

    def project(self, name: str) -> Project:
        if name not in self.projects:
            self.projects[name] = Project(name)
        if OS_LOGIN_POLICY in self.conditions.policies:
            self.projects[name].metadata["enable-oslogin"] = "true"
        return self.projects[name]

    def hosts(self) -> list[Host]:
        return [*self.nodes.values(), *self.engine.instances.values()]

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

    def lacks(self, permission: str, *, on_account: str | None = None) -> bool:
        """Whether the caller lacks a permission on the project, or else on one service account."""
        return self.account_lacks(BY_SERVICE_ACCOUNT.get(), permission, on_account=on_account)

    def account_lacks(self, account: str | None, permission: str, *, on_account: str | None = None) -> bool:
        """No `account` stands for the user, who is the project's owner."""
        conditions = self.conditions
        if matches(permission, conditions.denied + (conditions.denied_to_vms if account else [])):
            return True
        if account is None or not conditions.powerless_workers:
            return False
        policies = [self.project_policy, self.account_policies.get(on_account or "", IamPolicy())]
        return not any(policy.allows(account, permission) for policy in policies)

    def require(self, permission: str, resource: str) -> None:
        if self.lacks(permission):
            raise Refusal("PERMISSION_DENIED", f"Permission '{permission}' denied on '{resource}'")
