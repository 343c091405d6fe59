"""Notice that this worker is being preempted or shut down.

Google sets the metadata key `instance/preempted`, and then presses the power button. systemd then sends SIGTERM, with
SIGHUP straight after it, to every process of every login. About 30 s after the key, the power goes.
"""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import time

from . import google
from .files import system

GRACE_SECONDS = 25  # for a job to save, which leaves a few for its log to be copied
_TOGETHER_SECONDS = 2


def is_preempted() -> bool:
    try:
        return google.metadata("preempted").strip().upper() == "TRUE"
    except google.Refused:
        return False


def systemd_is_stopping() -> bool:
    if not os.path.isdir(system("run/systemd/system")):
        return False
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        answer = subprocess.run(["systemctl", "is-system-running"], capture_output=True, timeout=2)
        return answer.stdout.strip() == b"stopping"
    return False


class Signals:
    """From its making on, SIGTERM and SIGHUP are noted and no longer end this process."""

    def __init__(self) -> None:
        self._received: dict[int, float] = {}
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, self._note)

    def _note(self, number: int, frame: object) -> None:
        self._received[number] = time.monotonic()

    @property
    def terminated(self) -> bool:
        return signal.SIGTERM in self._received

    @property
    def from_shutdown(self) -> bool:
        """Whether the two came together, as they do when every process of the login gets them."""
        if len(self._received) < 2:
            return False
        return abs(self._received[signal.SIGTERM] - self._received[signal.SIGHUP]) < _TOGETHER_SECONDS

    def await_shutdown(self, seconds: float) -> bool:
        """Whether the system has signalled the login's processes, by the end of that wait."""
        deadline = time.monotonic() + seconds
        while not self.from_shutdown and time.monotonic() < deadline:
            time.sleep(0.02)
        return self.from_shutdown or (self.terminated and systemd_is_stopping())
