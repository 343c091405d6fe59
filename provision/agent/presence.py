"""Tell the warden, which may run as another user, that this login is at work."""

from __future__ import annotations

import contextlib
import fcntl
import os
from collections.abc import Iterator

from .files import ours
from .wire import READY, Channel


@contextlib.contextmanager
def busy() -> Iterator[None]:
    """The lock says so now, and the file's time says when it last was."""
    with open(ours("busy"), "a") as marker:
        fcntl.flock(marker, fcntl.LOCK_SH)
        try:
            yield
        finally:
            os.utime(marker.fileno())


def hold(channel: Channel) -> None:
    """Be busy until the laptop hangs up."""
    with busy():
        channel.send(READY)
        channel.incoming.read()
