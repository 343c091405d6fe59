"""`run` for a job that outlives the command."""

import subprocess
import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING

from provision.cli.options import next_command
from provision.cli.output import job_result
from provision.cli.output.console import show, show_json
from provision.context.target import Target
from provision.errors import BadInput, Interrupted
from provision.execution import detached
from provision.execution.attached import Job
from provision.execution.detached import JobState
from provision.execution.logs import LogReader
from provision.jobs.detached import arrange, follow, start, then_after
from provision.spec.arguments import parse_workers
from provision.state import bindings
from provision.workers.connect import connected

if TYPE_CHECKING:
    from provision.jobs.recovery.record import JobRecord


@dataclass
class Lasting:
    target: Target
    job: Job
    workers: str | None
    shown: str
    as_json: bool
    shared: bool
    detach: bool = False
    recover: bool = False
    then: str | None = None
    then_wait: float | None = None
    hang_timeout: float = 0
    max_preemptions: int | None = None
    max_crashes: int | None = None

    def run(self) -> int:
        if self.then_wait is not None and not self.then:
            raise BadInput("--then-wait is for --then", hint="add --then down or --then stop")
        if self.recover:
            return self._with_recovery()
        if (self.max_preemptions, self.max_crashes) != (None, None):
            raise BadInput("--max-preemptions and --max-crashes are for --recover", hint="add it")
        target, job_id = self.target, detached.new_id()
        fleet = connected(target)
        display = job_result.Display(self.shown, len(fleet.indexes), self.as_json)
        care = arrange(target, fleet, self.then, self.hang_timeout, self.shared, then_wait=self.then_wait)
        indexes = start(target, fleet, job_id, self.job, self.workers, care)
        if self.detach:
            return self._show_started(job_id)
        reader = LogReader(job_id, indexes, display, target.events)
        try:
            follow(target, fleet, reader)
        except KeyboardInterrupt:
            raise self._left_running(f"the job {job_id} goes on") from None
        display.finish({index: (reader.records.get(index) or {}).get("exit_code") for index in indexes})
        return self._conclude(reader.outcome(), display)

    def _conclude(self, job: JobState, display: job_result.Display) -> int:
        code = job_result.explain_detached(self.target, job, display)
        if job.then:
            self._tell_of_then(job)
        return code

    def _tell_of_then(self, job: JobState) -> None:
        then = then_after(self.target, job)
        if then is None:
            return
        text = f"{then.describe()}."
        if then.can_be_withdrawn:
            text += f" `tpuvm cancel {self.target.name} {job.id}` withdraws it."
        if then.waiting_for or then.state == "dropped":
            self.target.events.warning(text)
        else:
            self.target.events.notice(text)

    def _left_running(self, left: str) -> Interrupted:
        logs, cancel = (next_command(self.target, verb) for verb in ("logs", "cancel"))
        return Interrupted("interrupted", left=left, hint=f"`{logs} -f` follows it, and `{cancel}` ends it")

    def _show_started(self, job_id: str) -> int:
        logs, cancel = (next_command(self.target, verb) for verb in ("logs", "cancel"))
        self.target.events.notice(f"It runs on {self.target.title}. `{logs} -f` follows it, and `{cancel}` ends it.")
        show_json({"id": job_id, "state": "running", "exit_code": None}) if self.as_json else show(job_id)
        return 0

    def _with_recovery(self) -> int:
        from provision.jobs.recovery.record import Request
        from provision.jobs.recovery.start import begin, only_watcher

        budgets = {
            key: value for key in ("max_preemptions", "max_crashes") if (value := getattr(self, key)) is not None
        }
        job = self.job
        request = Request(
            job.argv,
            job.variables,
            job.keep_going,
            self.workers,
            self.then,
            self.hang_timeout,
            shared=self.shared,
            then_wait=self.then_wait,
            **budgets,
        )
        if route := self.target.known_route():
            parse_workers(self.shown, len(route.hosts))
        with only_watcher(self.target):
            ledger = begin(self.target, request)
            if not self.detach:
                return self._watch(ledger)
        log = bindings.slice_folder(self.target.name) / "watcher.log"
        with open(log, "a") as file:
            command = [sys.executable, "-P", "-m", "provision", "run", self.target.name, "--recover"]
            quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
            process = subprocess.Popen(command, **quiet, stderr=file, start_new_session=True)  # type: ignore[call-overload]
        self.target.events.notice(
            f"Process {process.pid} watches it from this machine, which has to stay on. Its log: {log}"
        )
        return self._show_started(ledger.job_id)

    def _watch(self, ledger: "JobRecord") -> int:
        from provision.jobs.recovery.watcher import Watcher

        spec, displays = ledger.pinned.spec, []
        assert spec.accelerator
        count = spec.accelerator.workers * spec.slices

        def new_display() -> job_result.Display:
            displays.append(job_result.Display(self.shown, count, self.as_json))
            return displays[-1]

        try:
            job = Watcher(self.target, ledger).watch(new_display)
        except KeyboardInterrupt:
            again = f"{next_command(self.target, 'run')} --recover"
            raise self._left_running(f"the job goes on, unwatched until `{again}`") from None
        displays[-1].finish(job.exit_codes)
        return self._conclude(job, displays[-1])
