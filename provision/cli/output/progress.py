"""Progress on stderr: plain lines, or a live view when that is a terminal."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import click

from provision.cli.output.console import harmless, labelled
from provision.events import Events
from provision.polling import report_interval
from provision.text import format_duration, format_list, format_size, format_workers

_BAR_WIDTH = 24


class Progress(Events):
    def __init__(self, verbose: bool) -> None:
        self._verbose = verbose
        self._lock = threading.Lock()
        self._said: set[str] = set()
        self._last_printed = time.monotonic()
        self.statuses: dict[str, str] = {}
        self.workers: dict[int, tuple[str, float]] = {}  # It says what each is doing, and since when.

    def print(self, text: str) -> None:
        with self._lock:
            self._last_printed = time.monotonic()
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
            self.print(labelled(f"{title:<13} {time.monotonic() - started:5.1f} s", *mark))

    @contextmanager
    def showing(self, title: str, started: float) -> Iterator[None]:
        """With no live view, a phase that has gone quiet says every so often what it is still doing."""
        finished = threading.Event()

        def report_when_quiet() -> None:
            while not finished.wait(0.5):
                now = time.monotonic()
                # The extra second lets a report of one particular wait come first, since that says more.
                if now - max(started, self._last_printed) > report_interval(now - started) + 1:
                    self.step(self.describe_phase(title, now - started))

        threading.Thread(target=report_when_quiet, daemon=True).start()
        try:
            yield
        finally:
            finished.set()

    def describe_phase(self, title: str, seconds: float) -> str:
        alike: dict[str, list[int]] = {}
        for index, (doing, _) in dict(self.workers).items():
            if doing not in ("done", "failed"):
                alike.setdefault(doing, []).append(index)
        parts = [f"{format_workers(indexes)}: {doing}" for doing, indexes in alike.items()]
        parts += [f"{subject}: {text}" for subject, text in dict(self.statuses).items()]
        heading = f"{title} is still in progress after {format_duration(seconds)}"
        return f"{heading} ({format_list(parts, most=3, between='; ')})" if parts else heading

    def status(self, subject: str, text: str) -> None:
        if self.statuses.get(subject) != text:
            self.statuses[subject] = text
            self.step(f"{subject}: {text}")

    def worker(self, index: int, text: str) -> None:
        if self.workers.get(index, ("",))[0] != text:
            if text != "done" and all(text != doing for doing, _ in list(self.workers.values())):
                self.step(text)  # A step is printed once, for the first worker that gets there.
            self.workers[index] = text, time.monotonic()

    def progress(self, done: int, total: int) -> None:
        """The live view draws this bar, and plain lines repeat it while the phase is otherwise quiet."""
        share = min(done / total, 1) if total else 1
        bar = ("█" * int(share * _BAR_WIDTH)).ljust(_BAR_WIDTH, "░")
        self.statuses["copied"] = f"{bar} {share:4.0%}  {format_size(done)} of {format_size(total)}"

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

    def waiting(self, text: str) -> None:
        self.print(labelled(text, "Note:", "blue"))

    def detail(self, text: str) -> None:
        if self._verbose:
            self.print(harmless(text))

    def can_confirm(self) -> bool:
        return sys.stdin.isatty() and sys.stderr.isatty()

    def confirm(self, question: str) -> bool:
        return self.can_confirm() and click.confirm(labelled(question), err=True)
