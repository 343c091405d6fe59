"""Keep a long wait going through an API outage, a changed network or an expired login."""

from collections.abc import Callable, Collection
from typing import TypeVar

from provision.clock import Clock
from provision.cloud.failures import OUTAGES, CloudError, Kind
from provision.events import Events

T = TypeVar("T")
_FIRST_PAUSE, _LONGEST_PAUSE = 1, 30


def is_outage(error: BaseException) -> bool:
    return isinstance(error, CloudError) and error.kind in OUTAGES


def retry(
    call: Callable[[], T], events: Events, clock: Clock, *, seconds: float, kinds: Collection[Kind] = OUTAGES
) -> T:
    """Repeat `call`, which must be safe to repeat, through failures of these kinds for up to `seconds`."""
    deadline = clock.monotonic() + seconds
    pause = _FIRST_PAUSE
    while True:
        try:
            return call()
        except CloudError as error:
            if error.kind not in kinds or clock.monotonic() >= deadline:
                raise
            warn(events, error)
            for _ in range(pause):
                # Whoever hears the events may cancel the wait, so there is one every second.
                events.status("Google's API", f"retrying ({error.kind.value})")
                clock.sleep(max(0, min(1, deadline - clock.monotonic())))
            pause = min(pause * 2, _LONGEST_PAUSE)


def warn(events: Events, error: CloudError) -> None:
    advice = f"\nSign in again from another terminal: {error.hint}" if error.kind is Kind.SIGNED_OUT else ""
    events.warning(f"Still trying: {error.message}{advice}")
