"""What Compute Engine holds. Each resource is known by its path, which starts with `projects/`."""

import asyncio
from dataclasses import dataclass, field

from ..machines import Machine
from ..refusals import Json
from .machine_types import MachineType


@dataclass(eq=False)
class Instance:
    project: str
    zone: str
    machine_type: MachineType
    body: Json  # This is the instance as GET returns it.
    boot_disk: Json  # This is made when the VM gets its capacity.
    sees_chips: bool  # Its image has the drivers for its TPU.
    group: "Group | None" = None
    worker_number: int = 0
    # Compute Engine gives the guest these metadata attributes, besides those that the API shows.
    attributes: dict[str, str] = field(default_factory=dict)
    machines: list[Machine] = field(default_factory=list)  # It has one, from STAGING on.
    change: "asyncio.Task[None] | None" = None  # This is the latest change of its status.
    deadline: asyncio.TimerHandle | None = None
    deleting: bool = False
    wait_expired: bool = False  # Steering has cut short its wait for capacity.

    @property
    def name(self) -> str:
        return str(self.body["name"])

    @property
    def path(self) -> str:
        return f"projects/{self.project}/zones/{self.zone}/instances/{self.name}"

    @property
    def status(self) -> str:
        return str(self.body["status"])

    @property
    def busy(self) -> bool:
        return self.deleting or self.status not in ("RUNNING", "TERMINATED")

    @property
    def provisioning_model(self) -> str:
        return str(self.body["scheduling"]["provisioningModel"])

    @property
    def metadata(self) -> dict[str, str]:
        return {item["key"]: item.get("value", "") for item in self.body["metadata"].get("items", [])}

    @property
    def network(self) -> str:
        return "projects/" + str(self.body["networkInterfaces"][0]["network"]).partition("/projects/")[2]

    @property
    def tags(self) -> list[str]:
        return list(self.body["tags"].get("items", []))

    @property
    def account(self) -> str | None:
        return next((account["email"] for account in self.body.get("serviceAccounts", [])), None)

    @property
    def scopes(self) -> list[str]:
        return [scope for account in self.body.get("serviceAccounts", []) for scope in account.get("scopes", [])]


@dataclass(eq=False)
class Group:
    """A managed instance group. With a topology, its VMs are one slice."""

    project: str
    zone: str
    machine_type: MachineType
    body: Json
    properties: Json  # These are its template's.
    topology: str | None
    instances: list[Instance] = field(default_factory=list)
    state: str = "ACTIVATING"
    failure: Json | None = None  # This says why the state is FAILED.
    obstacle: Json | None = None  # This says why its VMs are still waiting.
    errors: list[Json] = field(default_factory=list)
    filling: "asyncio.Task[None] | None" = None
    busy: bool = False  # An operation is running on it.

    @property
    def name(self) -> str:
        return str(self.body["name"])

    @property
    def path(self) -> str:
        return f"projects/{self.project}/zones/{self.zone}/instanceGroupManagers/{self.name}"


@dataclass
class Engine:
    instances: dict[str, Instance] = field(default_factory=dict)
    groups: dict[str, Group] = field(default_factory=dict)
    templates: dict[str, Json] = field(default_factory=dict)
    policies: dict[str, Json] = field(default_factory=dict)
    disks: dict[str, Json] = field(default_factory=dict)
    unready: set[str] = field(default_factory=set)  # These templates and policies are being made or deleted.
    operations: dict[str, Json] = field(default_factory=dict)
    answered: dict[tuple[str, str], Json] = field(default_factory=dict)  # The keys are a project and a requestId.

    def slices(self) -> dict[str, list[Instance]]:
        """The VMs of each group in worker order, and each other VM alone, by name."""
        alone = {one.name: [one] for one in self.instances.values() if one.group is None}
        groups = self.groups.values()
        return {**alone, **{one.name: sorted(one.instances, key=lambda vm: vm.worker_number) for one in groups}}
