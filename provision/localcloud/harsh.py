"""The harsh mode: the troubles that Google is known or reported to cause, mixed by a seed.

Every injected fault is transient, so a client that copes with each of them always gets its work done.
"""

import dataclasses
import random
import re
import time

from .conditions import Conditions
from .refusals import Json

_FAULT_CHANCE = 0.12
_LOST_REPLY_CHANCE = 0.25
_LONGEST_BURST = 3
_CALM_CALLS = 4  # These follow each burst, so that bursts never add up to an outage.
_OUTAGE_CHANCE = 0.1
_OUTAGE_SECONDS = 16  # This is longer than the retries of a single call.
_SLICE_CHANGE = re.compile(r"(POST|DELETE) \S*/(nodes|queuedResources|instances|instanceGroupManagers)(/[^/:]+)?")
_UNAVAILABLE: Json = {"action": "refuse", "status": "UNAVAILABLE"}
_RATE_LIMITED: Json = {
    "action": "refuse",
    "status": "RESOURCE_EXHAUSTED",
    "message": "Quota exceeded for quota metric 'Requests' and limit 'Requests per minute' of service "
    "'tpu.googleapis.com'.",
}
_COMPUTE_RATE_LIMITED: Json = {"action": "refuse", "reason": "rateLimitExceeded", "message": "Rate Limit Exceeded"}
_NOT_READY: Json = {"action": "refuse", "reason": "resourceNotReady", "message": "The resource is not ready"}
_NO_REPLY: Json = {"action": "hang-up"}


class Harsh:
    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)
        self._seed = seed
        self._upcoming: list[Json | None] = []
        self._outage_ends: float | None = None

    def worsen(self, conditions: Conditions) -> Conditions:
        """Choose one variant of each undocumented behaviour, and how slow things are."""
        choose = self._random.choice
        # These have a generator of their own, so that adding one changes nothing else that a seed gives.
        toss = random.Random(f"compute-{self._seed}").choice
        return dataclasses.replace(
            conditions,
            pace=choose([0.2, 0.5, 1.5]),
            page_size=choose([1, 20]),
            empty_pages=choose([False, False, True]),
            host_key_delay=choose([0, 1, 4]),
            unpublished_status=choose(["", "INVALID_ARGUMENT", "NOT_FOUND"]),
            preemption_lag=choose([0, 3, 8, 15]),
            preempted_state=choose(["PREEMPTED", "PREEMPTED", "STOPPED", "GONE"]),
            preempted_key=choose([True, False]),
            hidden_when_active=choose([[], ["labels", "metadata"]]),
            update_when_stopped=choose([True, False]),
            quota_refused_at_once=toss([True, False]),
            disguised_stockouts=toss([True, False]),
            shuffled_workers=toss([True, True, False]),
            worker_number_shown=toss([True, False]),
            progress_errors_nested=toss([True, False]),
            tpu_images_publish_keys=toss([True, True, False]),
            expiry_empties_group=toss([True, False]),
            system_events_kept=toss([True, True, False]),
            request_ids_kept=toss([True, True, False]),
            operation_wait=toss([1, 120]),
        )

    def fault(self, line: str, *, mutating: bool, by_worker: bool) -> Json | None:
        """Return the fault to inject into this call, if any."""
        fault = self._next_fault(line, mutating=mutating, by_worker=by_worker)
        if fault is _RATE_LIMITED and " /compute/" in line:
            return _NOT_READY if mutating and self._random.random() < 0.5 else _COMPUTE_RATE_LIMITED
        return fault

    def _next_fault(self, line: str, *, mutating: bool, by_worker: bool) -> Json | None:
        if self._outage_ends and time.monotonic() < self._outage_ends:
            return _UNAVAILABLE
        if self._upcoming:
            return self._upcoming.pop(0)
        may_start_outage = self._outage_ends is None and not by_worker and _SLICE_CHANGE.fullmatch(line)
        if may_start_outage and self._random.random() < _OUTAGE_CHANCE:
            self._outage_ends = time.monotonic() + _OUTAGE_SECONDS
            self._upcoming = [None] * _CALM_CALLS
            return None
        if mutating and self._random.random() < _LOST_REPLY_CHANCE:
            self._upcoming = [None] * _CALM_CALLS
            return {**self._random.choice([_NO_REPLY, _UNAVAILABLE]), "after": True}
        if self._random.random() < _FAULT_CHANCE:
            fault = self._random.choice([_UNAVAILABLE, _RATE_LIMITED, _NO_REPLY])
            self._upcoming = [*[fault] * self._random.randrange(_LONGEST_BURST), *[None] * _CALM_CALLS]
            return fault
        return None
