"""Show a job's output as it comes, and say why it ended badly."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from provision.cli.output.console import say, show_json
from provision.cli.output.job_output import Streamer
from provision.context.target import Target
from provision.execution.attached import Outcome, name_failure, warn_of_holders
from provision.execution.capture import KEPT_BYTES, Capture
from provision.jobs import attached
from provision.spec.arguments import parse_workers
from provision.text import format_workers

if TYPE_CHECKING:
    from provision.execution.detached import JobState

_DIAGNOSED_BYTES = 32_000


class Display:
    """An output that streams lines or gathers them for JSON, and keeps the end of each to explain a failure by."""

    def __init__(self, shown: str, worker_count: int, as_json: bool) -> None:
        visible = parse_workers(shown, worker_count)
        self._streamer = None if as_json else Streamer(visible, worker_count - 1)
        self.capture = Capture(KEPT_BYTES if as_json else _DIAGNOSED_BYTES)

    def __call__(self, worker: int, stream: str, chunk: bytes) -> None:
        self.capture(worker, stream, chunk)
        if self._streamer:
            self._streamer(worker, stream, chunk)

    def finish(self, exit_codes: Mapping[int, int | None]) -> None:
        if not self._streamer:
            show_json(self.capture.as_data(exit_codes))


def _say_likely_causes(target: Target, display: Display, worker: int | None) -> None:
    from provision.checks.logs import likely_causes

    for line in likely_causes(display.capture.everything(worker), target.name):
        say(line, "Likely:", "yellow")


def explain_attached(target: Target, outcome: Outcome, display: Display) -> None:
    if (first := outcome.first_failure) is None:
        return
    if first in outcome.lost:
        what = f"the connection to worker {first} dropped; the command was not run again"
    elif first in outcome.shut_down:
        what = f"worker {first} is being preempted or shut down"
    elif outcome.out_of_memory:
        what = f"the host ran out of memory on {format_workers(outcome.out_of_memory)}, and the kernel killed a process"
    else:
        what = name_failure(first, outcome.exit_code)
    say(what + (f", so {format_workers(outcome.ended)} had to end" if outcome.ended else ""), "Error:", "red")
    _say_likely_causes(target, display, first)
    warn_of_holders(outcome.holders, target.events)
    if outcome.unconfirmed:
        say(attached.fate(target, outcome.unconfirmed), "Now:", "yellow")


def explain_detached(target: Target, job: "JobState", display: Display) -> int:
    """Gives the exit code."""
    if job.cause:
        say(f"the job {job.id} ended: {job.words()}", "Error:", "red")
    if job.cause in ("failed", "hung"):
        _say_likely_causes(target, display, job.worker)
    return 1 if job.exit_code is None else job.exit_code
