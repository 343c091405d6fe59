"""Keep a long wait going through an API outage, a changed network or an expired login."""

import time
from collections.abc import Callable, Collection
from typing import TypeVar

from provision.cloud.failures import OUTAGES, CloudError, Kind
from provision.context.target import Target

T = TypeVar("T")
_FIRST_PAUSE, _LONGEST_PAUSE = 1, 30


def is_outage(error: BaseException) -> bool:
    return isinstance(error, CloudError) and error.kind in OUTAGES


def retry(target: Target, call: Callable[[], T], *, seconds: float, kinds: Collection[Kind] = OUTAGES) -> T:
    """Repeat `call`, which must be safe to repeat, through failures of these kinds for up to `seconds`."""
    deadline = time.monotonic() + seconds
    pause = _FIRST_PAUSE
    while True:
        try:
            return call()
        except CloudError as error:
            if error.kind not in kinds or time.monotonic() >= deadline:
                raise
            warn(target, error)
            for _ in range(pause):
                # Whoever hears the events may cancel the wait, so there is one every second.
                target.events.status("Google's API", f"retrying ({error.kind.value})")
                time.sleep(max(0, min(1, deadline - time.monotonic())))
            pause = min(pause * 2, _LONGEST_PAUSE)


def warn(target: Target, error: CloudError) -> None:
    advice = f"\nSign in again from another terminal: {error.hint}" if error.kind is Kind.SIGNED_OUT else ""
    target.events.warning(f"Still trying: {error.message}{advice}")
