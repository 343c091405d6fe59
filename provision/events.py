"""Progress, as events. The library reports them and only the command line draws them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any


class Events:
    """Hears what the library is doing. This one ignores it all; methods may be called from any thread."""

    @contextmanager
    def phase(self, title: str) -> Iterator[None]:
        yield

    def status(self, subject: str, text: str) -> None:
        """The latest state of one thing (a zone, a request) within the current phase."""

    def worker(self, index: int, text: str) -> None:
        """What one worker is doing within the current phase."""

    def notice(self, text: str) -> None:
        pass

    def warning(self, text: str) -> None:
        pass

    def detail(self, text: str) -> None:
        """Of interest only to someone who asked for verbose output."""

    def confirm(self, question: str) -> bool:
        return False


class Relay(Events):
    """Passes all on, and calls `check` at each step of a long wait, so that it can end the wait by raising."""

    def __init__(self, events: Events, check: Callable[[], None]) -> None:
        self._events, self._check = events, check
        for name in ("worker", "notice", "warning", "detail"):
            setattr(self, name, getattr(events, name))

    @contextmanager
    def phase(self, title: str) -> Iterator[None]:
        self._check()
        with self._events.phase(title):
            yield

    def status(self, subject: str, text: str) -> None:
        self._check()
        self._events.status(subject, text)


def name_process(process: Mapping[str, Any]) -> str:
    return f"process {process['pid']} ({process['command']}, of {process['user']})"


def name_workers(indexes: Iterable[int]) -> str:
    """`worker 3`, or `workers 0-2,5`, in the form that --worker takes."""
    ordered = sorted(indexes)
    runs: list[list[int]] = []
    for index in ordered:
        if runs and index == runs[-1][1] + 1:
            runs[-1][1] = index
        else:
            runs.append([index, index])
    ranges = ",".join(str(low) if low == high else f"{low}-{high}" for low, high in runs)
    return f"worker {ranges}" if len(ordered) == 1 else f"workers {ranges}"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}{'es' if noun.endswith('s') else 's'}"


def name_duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"
