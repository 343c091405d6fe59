"""What a worker can do to its own slice, given the self-delete plan that the laptop's back end made for it."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from typing import Any

from .. import google
from ..protocol.worker import TryRights
from ..wire import Channel, ErrorCode, Failure
from .own_slice_gce import GceSlice
from .own_slice_tpu_api import TpuApiSlice
from .own_slice_types import OwnSlice

_DEFAULT_BACKEND = "tpu-api"  # The first release's plans name no back end.
_BACKENDS: dict[str, Callable[[list[str]], OwnSlice]] = {"tpu-api": TpuApiSlice, "compute-engine": GceSlice}
_RETRYABLE_STATUSES = (*google.PASSING_STATUSES, 409)


def from_plan(plan: Mapping[str, Any]) -> OwnSlice:
    """The plan's keys, `nodes` and `backend`, may stand among others, as they do in the watchdog's settings."""
    backend = plan.get("backend", _DEFAULT_BACKEND)
    if backend not in _BACKENDS:
        raise Failure(f"this version of tpuvm cannot end a slice of the back end {backend!r}", ErrorCode.UNSUPPORTED)
    return _BACKENDS[backend](plan["nodes"])


@TryRights.handler
def try_rights(channel: Channel, request: TryRights) -> str:
    """Why this worker's account may not change its slice. Empty if it may."""
    this_slice = from_plan(request.plan)
    for pause in (1, 2, 4, 8, 15, 15, 15, 0):  # A refusal costs a new slice, so a minute's outage is waited out.
        try:
            return this_slice.rewrite_unchanged()
        except google.Refused as error:
            refusal = str(error)
            if error.status not in _RETRYABLE_STATUSES:
                break
            time.sleep(pause)
    return refusal
