"""The live view: the phase under way, and below it what each zone and worker is doing."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from provision.cli.output.console import harmless
from provision.cli.output.progress import Progress
from provision.text import format_workers

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_MOST_ROWS = 12


class LiveProgress(Progress):
    _live: Any = None

    @contextmanager
    def showing(self, title: str, started: float) -> Iterator[None]:
        from rich.console import Console
        from rich.live import Live

        self._live = Live(
            console=Console(stderr=True),
            get_renderable=lambda: self._view(title, started),
            transient=True,
            refresh_per_second=8,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        try:
            with self._live:
                yield
        finally:
            self._live = None

    def _view(self, title: str, started: float) -> Any:
        from rich.text import Text

        now = time.monotonic()
        view = Text(no_wrap=True, overflow="ellipsis")
        view.append(_SPINNER[int(now * 8) % len(_SPINNER)], "cyan").append(f" {title:<13} {now - started:5.1f} s")
        alike: dict[str, list[int]] = {}
        workers = dict(self.workers)
        for index, (doing, _) in sorted(workers.items()):
            alike.setdefault(doing, []).append(index)
        rows = list(self.statuses.items())
        for doing, indexes in alike.items():
            timed = "" if doing in ("done", "failed") else f" ({now - min(workers[i][1] for i in indexes):.0f} s)"
            rows.append((format_workers(indexes), doing + timed))
        width = max((len(subject) for subject, _ in rows), default=0)
        for subject, text in rows[:_MOST_ROWS]:
            view.append(f"\n  {harmless(subject):<{width}}  ").append(harmless(text), "dim")
        return view

    def step(self, text: str) -> None:
        pass

    def print(self, text: str) -> None:
        if live := self._live:
            from rich.text import Text

            live.console.print(Text.from_ansi(text), soft_wrap=True)
        else:
            super().print(text)

    def confirm(self, question: str) -> bool:
        if self._live is None:
            return super().confirm(question)
        self._live.stop()
        try:
            return super().confirm(question)
        finally:
            self._live.start()
