"""What the laptop and the agent say to each other: the base of every request, and the codes that replies carry.

The requests themselves are in the `protocol_*` modules, by topic. These modules import no handler, so the laptop can
load them quickly and on any system.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypedDict, TypeVar

if TYPE_CHECKING:
    from typing import Self, dataclass_transform

    from .wire import Channel
else:

    def dataclass_transform(**options: object) -> Callable[[type], type]:
        """Only the type checker needs this, and Python 3.8 does not have it."""
        return lambda cls: cls


Reply = TypeVar("Reply")

# Each request's class and handler, by the class's name. Importing a handler's module adds its entries.
HANDLERS: dict[str, tuple[type[Request[Any]], Callable[[Channel, Any], object]]] = {}


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Request(Generic[Reply]):
    """A subclass declares its fields as a dataclass does, and its reply as the type argument. Both travel as JSON.

    These are not real dataclasses, because defining that many would slow the start of every command.
    """

    # The agent's module that has the handler. It is imported only when a request needs it.
    handled_in: ClassVar[str]
    # What the user is told that a slow worker is waited for. It is None if the caller shows the progress itself.
    purpose: ClassVar[str | None] = "to answer"
    # Whether the laptop has to keep showing that it is awake for as long as the request lasts.
    needs_heartbeats: ClassVar[bool] = False

    def __init__(self, **fields: object) -> None:
        vars(self).update(fields)

    @classmethod
    def handler(cls, function: Callable[[Channel, Self], Reply]) -> Callable[[Channel, Self], Reply]:
        """Decorate the function that answers this request. The type checker holds it to the request's reply type."""
        HANDLERS[cls.__name__] = (cls, function)
        return function


class _Code(str, Enum):
    def __str__(self) -> str:
        # Python versions disagree on how a str enum is formatted, unless it says so itself.
        return str(self.value)


class ExitReason(_Code):
    """Why a job ended badly. The values are stored on workers and printed as `cause`, so they never change."""

    FAILED = "failed"
    OUT_OF_MEMORY = "out-of-memory"
    HUNG = "hung"
    LOST = "lost"
    CANCELLED = "cancelled"


class ErrorCode(_Code):
    """Why a request failed. Code branches on this, and the message that comes with it is only for people."""

    NOT_SET_UP = "not-set-up"
    NOT_FOUND = "not-found"
    ALREADY_STARTED = "already-started"
    PERMISSION_DENIED = "permission-denied"
    DISK_FULL = "disk-full"
    OS_ERROR = "os-error"
    LOCK_TIMEOUT = "lock-timeout"
    READ_TIMEOUT = "read-timeout"
    PEER_UNREACHABLE = "peer-unreachable"
    PEER_HOST_KEY = "peer-host-key"
    GOOGLE_REFUSED = "google-refused"
    SYNC_CONFLICT = "sync-conflict"
    TRUNCATED = "truncated"
    IMAGE_HAS_SECRET = "image-has-secret"
    IMAGE_INCOMPATIBLE = "image-incompatible"
    IMAGE_INVALID = "image-invalid"
    INSTALL_FAILED = "install-failed"
    ANSIBLE_FAILED = "ansible-failed"
    METRICS_UNAVAILABLE = "metrics-unavailable"
    PROFILER_FAILED = "profiler-failed"
    CHIPS_BUSY = "chips-busy"
    BUG = "bug"


class ErrorReply(TypedDict):
    code: str  # This is the value of an ErrorCode.
    message: str


class ProcessInfo(TypedDict):
    pid: int
    user: str
    command: str
    system: bool  # It is root's and came by no login, like the TPU runtime's own server.
