"""Progress on stderr: plain lines, or a live view when that is a terminal."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import click

from provision.cli.printing import harmless, labelled
from provision.events import Events


class Progress(Events):
    def __init__(self, verbose: bool) -> None:
        self._verbose = verbose
        self._lock = threading.Lock()
        self._said: set[str] = set()
        self.statuses: dict[str, str] = {}
        self.workers: dict[int, tuple[str, float]] = {}  # what each is doing, and since when

    def print(self, text: str) -> None:
        with self._lock:
            click.echo(text, err=True)

    @contextmanager
    def phase(self, title: str) -> Iterator[None]:
        started, mark = time.monotonic(), ("✗", "red")
        self.statuses, self.workers = {}, {}
        try:
            with self.showing(title, started):
                yield
            mark = "✓", "green"
        finally:
            self.print(labelled(f"{title:<10} {time.monotonic() - started:5.1f} s", *mark))

    @contextmanager
    def showing(self, title: str, started: float) -> Iterator[None]:
        yield

    def status(self, subject: str, text: str) -> None:
        if self.statuses.get(subject) != text:
            self.statuses[subject] = text
            self.step(f"{subject}: {text}")

    def worker(self, index: int, text: str) -> None:
        if self.workers.get(index, ("",))[0] != text:
            if text != "done" and all(text != doing for doing, _ in list(self.workers.values())):
                self.step(text)  # once, for the first worker to get there
            self.workers[index] = text, time.monotonic()

    def step(self, text: str) -> None:
        self.print(f"  {harmless(text)}")

    def _once(self, text: str, label: str, colour: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self.print(labelled(text, label, colour))

    def notice(self, text: str) -> None:
        self._once(text, "Note:", "blue")

    def warning(self, text: str) -> None:
        self._once(text, "Warning:", "yellow")

    def detail(self, text: str) -> None:
        if self._verbose:
            self.print(harmless(text))

    def confirm(self, question: str) -> bool:
        return sys.stdin.isatty() and sys.stderr.isatty() and click.confirm(harmless(question), err=True)


def for_stderr(verbose: bool) -> Progress:
    if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
        from provision.cli.live import LiveProgress

        return LiveProgress(verbose)
    return Progress(verbose)
