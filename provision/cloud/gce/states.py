"""Compute Engine's states, and what each of them means to us."""

from dataclasses import dataclass

from provision.cloud.states import EndReason, State

_INSTANCE = {
    "PENDING": State.QUEUED,
    "PROVISIONING": State.CREATING,
    "STAGING": State.CREATING,
    "RUNNING": State.READY,
    "REPAIRING": State.REPAIRING,
    "PENDING_STOP": State.STOPPING,
    "STOPPING": State.STOPPING,
    "DEPROVISIONING": State.STOPPING,
    "SUSPENDING": State.STOPPING,
    # A TPU VM cannot be started again.
    "STOPPED": State.ENDED,
    "SUSPENDED": State.ENDED,
    "TERMINATED": State.ENDED,
}
_TOPOLOGY = {
    "": State.READY,  # Where Google shows none, the VMs decide.
    "ACTIVE": State.READY,
    "ACTIVE_DEGRADED": State.READY,
    "ACTIVATING": State.CREATING,
    "INCOMPLETE": State.CREATING,
    "REACTIVATING": State.REPAIRING,
    "DEACTIVATING": State.STOPPING,
    "FAILED": State.ENDED,
}
_SHOWN = {State.SUBMITTED: "ACCEPTED", State.QUEUED: "WAITING_FOR_RESOURCES", State.UNKNOWN: "UNRECOGNISED"}


@dataclass(frozen=True)
class PodFacts:
    topology_state: str
    statuses: list[str]  # These are the statuses of the VMs that exist.
    size: int
    is_filling: bool = False  # The group is still trying to get its VMs.
    is_short: bool = False  # It has said what it lacks, or is of a tier that always queues.
    is_deleting: bool = False
    has_lost_a_vm: bool = False


def of_instance(status: str) -> State:
    return _INSTANCE.get(status, State.UNKNOWN)


def of_pod(facts: PodFacts) -> State:
    topology = _TOPOLOGY.get(facts.topology_state, State.UNKNOWN)
    vms = [of_instance(status) for status in facts.statuses]
    if facts.is_deleting:
        return State.DELETING
    if topology is State.REPAIRING:
        return topology  # Google restarts all the VMs together, so some of them may be stopped.
    if State.ENDED in vms or facts.size == 0:
        return State.ENDED
    if State.STOPPING in vms or (topology is State.STOPPING and vms):
        return State.STOPPING
    if topology is State.ENDED or (facts.has_lost_a_vm and not facts.is_filling):
        return State.ENDED
    if State.REPAIRING in vms:
        return State.REPAIRING
    if State.UNKNOWN in (topology, *vms):
        return State.UNKNOWN
    if all(vm is State.QUEUED for vm in vms) and facts.topology_state not in ("ACTIVE", "ACTIVE_DEGRADED"):
        return State.QUEUED if facts.is_short else State.SUBMITTED
    return State.READY if topology is State.READY and vms == [State.READY] * facts.size else State.CREATING


def assumed_reason(state: State, statuses: list[str], *, spot: bool) -> EndReason | None:
    """Why a slice has ended when the operations do not say, as they age out."""
    if state is not State.ENDED:
        return None
    if not any(of_instance(status) is State.ENDED for status in statuses):
        return EndReason.FAILED
    # Google restarts any other VM after a fault of its own, so somebody has stopped that one.
    return None if spot else EndReason.BY_USER


def shown(state: State, reason: EndReason | None) -> str:
    """The state in the TPU API's words."""
    if state is State.ENDED:
        return "PREEMPTED" if reason is EndReason.PREEMPTED else "TERMINATED"
    return _SHOWN.get(state, state.name)
