"""Make several calls to Google at once."""

import collections
import contextvars
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
_AT_ONCE = 8  # A session keeps ten connections to a host.
# Google's libraries import one another in circles, which can fail when two threads load them together.
LOADING = threading.RLock()


def each(call: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """The results in order, or the first failure. The threads are daemons, so that Ctrl-C waits for none of them."""
    work: list[tuple[T, Future[R]]] = [(item, Future()) for item in items]
    if len(work) == 1:
        return [call(work[0][0])]
    waiting = collections.deque(work)

    def serve() -> None:
        while True:
            try:
                item, future = waiting.popleft()
            except IndexError:
                return
            try:
                future.set_result(call(item))
            except BaseException as error:
                future.set_exception(error)

    for _ in work[:_AT_ONCE]:
        threading.Thread(target=contextvars.copy_context().run, args=(serve,), daemon=True).start()
    try:
        return [future.result() for _, future in work]
    finally:
        waiting.clear()
