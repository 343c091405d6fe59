"""The request that puts a slice's workers in order."""

from __future__ import annotations

from .protocol import Request


class GetWorkerNumber(Request[str]):
    """The reply is the worker's place in its slice, as its metadata server spells it."""

    handled_in = "worker_number"
