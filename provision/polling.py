"""Waiting: always with a deadline, and never for long without saying what for."""

import contextvars
import threading
import time
from collections.abc import Callable, Iterator
from typing import Self

from provision.clock import SYSTEM_CLOCK, Clock

QUIET_SECONDS = 10.0
_TICK_SECONDS = 0.5


def polls(seconds: float, *, first: float = 0.1, longest: float = 5.0, clock: Clock = SYSTEM_CLOCK) -> Iterator[None]:
    """Yield at once, then after growing pauses, and a last time when `seconds` have passed."""
    deadline = clock.monotonic() + seconds
    pause = first
    while True:
        yield
        remaining = deadline - clock.monotonic()
        if remaining <= 0:
            return
        clock.sleep(min(pause, remaining))
        pause = min(pause * 1.4, longest)


class Wait:
    """While a `with` block on it lasts, the user is told every so often what is being waited for.

    `what` completes "waiting for ...", after the worker's name if there is a worker. It may be entered many times, and
    its age counts from when it was made.
    """

    def __init__(self, what: str, worker: int | None = None, since: float | None = None) -> None:
        self.what = what
        self.worker = worker
        self.since = time.monotonic() if since is None else since
        self._reporter = _current_reporter.get(WaitReporter.latest)

    def __enter__(self) -> Self:
        if self._reporter:
            self._reporter.add(self)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._reporter:
            self._reporter.remove(self)

    def report_now(self) -> None:
        if self._reporter:
            self._reporter.report([self])


def report_interval(age: float) -> float:
    """A wait of hours, as for capacity, is reported less and less often, so that it does not fill a log."""
    return max(QUIET_SECONDS, age / 10)


class WaitReporter:
    """Hands the waits that have become slow to `report`, all together, from a thread of its own."""

    latest: "WaitReporter | None" = None  # A new thread inherits no context variables, so it falls back on this.

    def __init__(self, report: Callable[[list[Wait]], None]) -> None:
        self.report = report
        self._waits: list[Wait] = []
        self._lock = threading.Lock()
        self._is_watching = False
        self._last_report = float("-inf")

    def install(self) -> None:
        """Report the waits that this thread begins from now on."""
        _current_reporter.set(self)
        WaitReporter.latest = self

    def add(self, wait: Wait) -> None:
        with self._lock:
            self._waits.append(wait)
            if not self._is_watching:
                self._is_watching = True
                threading.Thread(target=self._watch, daemon=True).start()

    def remove(self, wait: Wait) -> None:
        with self._lock:
            self._waits.remove(wait)

    def report_if_due(self, now: float) -> None:
        with self._lock:
            slow = [wait for wait in self._waits if now - wait.since >= QUIET_SECONDS]
        if slow and now - self._last_report >= report_interval(now - max(wait.since for wait in slow)):
            self._last_report = now
            self.report(slow)

    def _watch(self) -> None:
        while True:
            time.sleep(_TICK_SECONDS)
            self.report_if_due(time.monotonic())
            with self._lock:
                if not self._waits:
                    self._is_watching = False
                    return


_current_reporter: contextvars.ContextVar[WaitReporter] = contextvars.ContextVar("wait_reporter")
