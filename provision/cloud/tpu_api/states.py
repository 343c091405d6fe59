"""The TPU API's states, and what each of them means to us."""

from provision.cloud.states import EndReason, State

Meaning = tuple[State, EndReason | None]

# Google says that it leaves a preempted node listed as PREEMPTED, so any other way out is taken to be a user's doing.
_NODE: dict[str, Meaning] = {
    "CREATING": (State.CREATING, None),
    "READY": (State.READY, None),
    "RESTARTING": (State.REPAIRING, None),
    "REIMAGING": (State.REPAIRING, None),
    "REPAIRING": (State.REPAIRING, None),
    "STOPPING": (State.STOPPING, EndReason.BY_USER),
    "STOPPED": (State.STOPPED, EndReason.BY_USER),
    "STARTING": (State.STARTING, None),
    "DELETING": (State.DELETING, EndReason.BY_USER),
    "PREEMPTED": (State.ENDED, EndReason.PREEMPTED),
    "TERMINATED": (State.ENDED, EndReason.FAILED),
    "UNKNOWN": (State.ENDED, EndReason.FAILED),  # This is where a failed repair ends.
    "HIDING": (State.REPAIRING, None),
    "HIDDEN": (State.HIDDEN, None),
    "UNHIDING": (State.REPAIRING, None),
}
_REQUEST: dict[str, Meaning] = {
    "CREATING": (State.CREATING, None),
    "ACCEPTED": (State.SUBMITTED, None),
    "WAITING_FOR_RESOURCES": (State.QUEUED, None),
    "PROVISIONING": (State.CREATING, None),
    "ACTIVE": (State.READY, None),
    "DELETING": (State.DELETING, EndReason.BY_USER),
    "SUSPENDING": (State.DELETING, EndReason.PREEMPTED),
    "SUSPENDED": (State.ENDED, EndReason.PREEMPTED),
    "FAILED": (State.ENDED, EndReason.FAILED),
}
UNDELETABLE_REQUEST = ("CREATING", "PROVISIONING", "SUSPENDING")
_DEADLINE_EXCEEDED = 4


def of_node(name: str) -> Meaning:
    return _NODE.get(name, (State.UNKNOWN, None))


def of_request(name: str, *, by_user: bool, error_code: int) -> Meaning:
    """A request is suspended whenever its slices go, and only its initiator says whether a user deleted them."""
    state, reason = _REQUEST.get(name, (State.UNKNOWN, None))
    if reason is EndReason.PREEMPTED and by_user:
        return state, EndReason.BY_USER
    if reason is EndReason.FAILED and error_code == _DEADLINE_EXCEEDED:
        return state, EndReason.EXPIRED
    return state, reason


def end_reason_from_operations(verbs: list[str]) -> EndReason | None:
    """What the operations on a spot node, oldest first, prove about why it has stopped or gone.

    Only a list that reaches back to the node's creation proves that no call ended it. An unknown verb proves nothing.
    """
    last = next((verb for verb in reversed(verbs) if verb != "update"), None)
    if last == "create":
        return EndReason.PREEMPTED
    if last in ("delete", "stop"):
        return EndReason.BY_USER
    return None
