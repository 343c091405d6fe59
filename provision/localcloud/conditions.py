"""How the local cloud behaves where Google varies, or is not documented."""

from dataclasses import dataclass, field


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
