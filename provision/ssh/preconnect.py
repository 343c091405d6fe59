"""Connections that are opened before they are needed, so that opening one overlaps the request before it."""

import contextlib
import contextvars
import threading
import time
from collections.abc import Iterator

from provision.ssh.transport import SocketConnection

_FRESH_SECONDS = 3  # After this, what a worker said on connecting no longer shows that it is there.


class Pool:
    def __init__(self) -> None:
        self._waiting: dict[str, tuple[SocketConnection, float]] = {}
        self._lock = threading.Lock()

    def open(self, path: str) -> None:
        """This waits for nothing. If the socket is not there, the request that needs it will find out."""
        with self._lock, contextlib.suppress(OSError):
            if path not in self._waiting:
                self._waiting[path] = SocketConnection(path), time.time()  # The monotonic clock stops during sleep.

    def take(self, path: str) -> SocketConnection | None:
        with self._lock:
            connection, opened = self._waiting.pop(path, (None, 0.0))
        if connection and not 0 <= time.time() - opened < _FRESH_SECONDS:
            connection.close()
            return None
        return connection

    def discard(self, prefix: str = "") -> None:
        with self._lock:
            for path in [path for path in self._waiting if path.startswith(prefix)]:
                self._waiting.pop(path)[0].close()


_current: contextvars.ContextVar[Pool | None] = contextvars.ContextVar("preconnected", default=None)


def current() -> Pool | None:
    return _current.get()


@contextlib.contextmanager
def enabled() -> Iterator[None]:
    """Every `Fleet` shares one pool within the outermost such block, which closes what was not used."""
    if current():
        yield
        return
    pool = Pool()
    token = _current.set(pool)
    try:
        yield
    finally:
        _current.reset(token)
        pool.discard()
