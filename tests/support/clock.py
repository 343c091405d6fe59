"""A clock that moves only when something sleeps."""

from datetime import UTC, datetime, timedelta

from provision.clock import Clock


class FakeClock(Clock):
    def __init__(self, start=datetime(2026, 1, 1, tzinfo=UTC)):
        self.start = start
        self.elapsed = 0.0

    def monotonic(self):
        return self.elapsed

    def now(self):
        return self.start + timedelta(seconds=self.elapsed)

    def sleep(self, seconds):
        self.elapsed += seconds
