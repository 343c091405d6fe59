"""What a cloud holds, in our words. Nothing above this package sees a Google type."""

from dataclasses import dataclass, field
from datetime import datetime

from provision.catalog.accelerators import AcceleratorType

# States in which a slice will never run again. UNKNOWN is where a failed repair ends.
DEAD_STATES = ("PREEMPTED", "TERMINATED", "UNKNOWN")
DEAD_REQUEST_STATES = ("SUSPENDED", "FAILED")
UNRECOGNISED = "UNRECOGNISED"  # a state newer than our client library


@dataclass(frozen=True)
class Worker:
    internal_ip: str
    external_ip: str | None


@dataclass(frozen=True)
class Attachment:
    source: str  # projects/P/zones/Z/disks/D
    read_only: bool


@dataclass(frozen=True)
class Slice:
    name: str
    zone: str
    type: str
    state: str
    runtime_version: str = ""
    id: str = ""
    topology: str = ""
    tier: str = "on-demand"
    workers: list[Worker] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)
    tags: list[str] = field(default_factory=list)
    metadata: dict[str, str] = field(default_factory=dict)
    network: str = ""  # projects/HOST/global/networks/NAME
    external_ips: bool = True
    service_account: str = ""
    disks: list[Attachment] = field(default_factory=list)
    request: str | None = None  # the queued request that owns it
    created: datetime | None = None
    in_maintenance: bool = False


@dataclass(frozen=True)
class QueuedRequest:
    name: str
    zone: str
    state: str
    slices: list[Slice]  # as asked for; a request has no labels but theirs
    failure: str = ""
    failure_code: int = 0
    created: datetime | None = None
    ended_by_user: bool = False  # somebody deleted its slice, where Google might have taken it


@dataclass(frozen=True)
class Order:
    """A slice to create."""

    name: str
    zone: str
    accelerator: AcceleratorType
    runtime_version: str
    network: str
    subnetwork: str | None = None
    topology: str | None = None
    tier: str = "on-demand"
    external_ips: bool = True
    labels: dict[str, str] = field(default_factory=dict)
    tags: list[str] = field(default_factory=list)
    metadata: dict[str, str] = field(default_factory=dict)
    service_account: str | None = None
    scopes: list[str] = field(default_factory=list)
    disks: list[Attachment] = field(default_factory=list)
    count: int = 1


@dataclass(frozen=True)
class Inventory:
    slices: list[Slice]
    requests: list[QueuedRequest]
    unreachable: list[str]  # zones that did not answer, and may hold more


@dataclass(frozen=True)
class GuestFacts:
    """What a worker has published about itself."""

    host_key: str | None
    hostname: str | None


@dataclass(frozen=True)
class Traffic:
    protocol: str  # tcp, udp, icmp, all, ...
    ports: tuple[tuple[int, int], ...] = ()  # none: all

    def port_ranges(self) -> list[str]:
        return [str(low) if low == high else f"{low}-{high}" for low, high in self.ports]


@dataclass(frozen=True)
class Rule:
    """An enabled or disabled ingress rule of a firewall."""

    name: str
    network: str
    allows: bool
    traffic: tuple[Traffic, ...]
    priority: int = 1000
    source_ranges: tuple[str, ...] = ()
    source_tags: tuple[str, ...] = ()  # here and below, service accounts count as tags
    target_tags: tuple[str, ...] = ()
    destination_ranges: tuple[str, ...] = ()
    disabled: bool = False
    description: str = field(default="", compare=False)
    created: datetime | None = field(default=None, compare=False)

    @property
    def project(self) -> str:
        return self.network.split("/")[1]


def network_path(network: str, project: str) -> str:
    """`projects/HOST/global/networks/NAME`, from that, a URL or a bare name."""
    _, found, rest = network.rpartition("projects/")
    return f"projects/{rest}" if found else f"projects/{project}/global/networks/{network.rpartition('/')[2]}"
