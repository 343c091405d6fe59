"""Keep a long wait going through an API outage, a changed network or an expired login."""

import time
from collections.abc import Callable, Collection
from typing import TypeVar

from provision.cloud.client import Cloud
from provision.cloud.failures import OUTAGES, CloudError, Kind
from provision.errors import TpuvmError
from provision.lifecycle.target import Target

T = TypeVar("T")
_FIRST_PAUSE, _LONGEST_PAUSE = 1, 30


def is_outage(error: BaseException) -> bool:
    return isinstance(error, CloudError) and error.kind in OUTAGES


def retry(target: Target, call: Callable[[], T], *, seconds: float, kinds: Collection[Kind] = OUTAGES) -> T:
    """Repeat `call` through failures of these kinds, for up to `seconds`.

    It must be safe to repeat, and must read `target.cloud` each time, since a new login replaces that.
    """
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
            if error.kind is Kind.SIGNED_OUT:
                reload_credentials(target)


def warn(target: Target, error: CloudError) -> None:
    advice = f"\nSign in again from another terminal: {error.hint}" if error.kind is Kind.SIGNED_OUT else ""
    target.events.warning(f"Still trying: {error.message}{advice}")


def reload_credentials(target: Target) -> None:
    """Pick up a login made since this command started. If there is none that works, the old one stays."""
    fresh = Cloud(target.cloud.project)
    try:
        caller = fresh.caller
    except TpuvmError:
        return
    target.events.detail(f"Loaded the credentials again, from {caller.source}.")
    target.cloud = fresh
