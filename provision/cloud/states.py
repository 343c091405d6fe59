"""The states of a slice, whichever API made it. Each back end translates its own states into these."""

import enum


class State(enum.Enum):
    SUBMITTED = enum.auto()  # Google has taken the request, and has not yet looked for capacity.
    QUEUED = enum.auto()  # The request is waiting for capacity.
    CREATING = enum.auto()
    READY = enum.auto()
    REPAIRING = enum.auto()  # Google is repairing or restarting it, and it will come back by itself.
    STOPPING = enum.auto()
    STOPPED = enum.auto()
    STARTING = enum.auto()
    DELETING = enum.auto()
    ENDED = enum.auto()  # It will never run again, but it keeps its name until it is deleted.
    HIDDEN = enum.auto()  # Google has made it unusable, and only its support can say why.
    UNKNOWN = enum.auto()  # The API's state is newer than this code, so the slice is waited for and never replaced.


class EndReason(enum.Enum):
    """Why a slice has stopped or ended, or is about to."""

    PREEMPTED = enum.auto()
    EXPIRED = enum.auto()  # A time limit that Google enforces has passed.
    FAILED = enum.auto()
    BY_USER = enum.auto()  # Somebody called the API. That may have been the slice's own watchdog.


IN_QUEUE = (State.SUBMITTED, State.QUEUED)
