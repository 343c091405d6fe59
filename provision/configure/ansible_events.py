"""Ansible's events, turned into progress, a log without secrets, and each worker's failure."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TextIO

from provision.events import Events
from provision.secret import Secret, redact


@dataclass(frozen=True)
class Failure:
    role: str
    task: str
    cause: str
    unreachable: bool = False


@dataclass
class Run:
    log: Path
    failures: dict[int, Failure] = field(default_factory=dict)
    error: str = ""  # This says why Ansible itself failed, if no worker did.


@dataclass
class Listener:
    run: Run
    indexes: dict[str, int]
    log: TextIO
    secrets: list[Secret]
    events: Events
    complaints: list[str] = field(default_factory=list)

    def handle(self, event: dict[str, Any]) -> None:
        if text := redact(event["text"].replace("\r\n", "\n").strip(), self._spellings()):
            print(text, file=self.log, flush=True)
            self.events.detail(text)
            if event["kind"] in ("error", "verbose"):
                self.complaints += text.splitlines()
        if event["kind"] == "playbook_on_stats":  # Failures that a `rescue` made good do not count.
            failed = {self.indexes.get(host) for host in (*event.get("failures", {}), *event.get("dark", {}))}
            self.run.failures = {index: failure for index, failure in self.run.failures.items() if index in failed}
        elif event["kind"] == "status":
            self.end(event["status"])
        elif (index := self.indexes.get(event.get("host", ""))) is not None:
            self._handle_worker(index, event)

    def end(self, status: str) -> None:
        if status != "successful" and not self.run.failures:
            self.run.error = "\n".join(self.complaints[-12:]) or f"Ansible ended with the status {status!r}"

    def _spellings(self) -> list[Secret]:
        """Ansible prints results as JSON, which writes a quote or a newline differently."""
        return [*self.secrets, *(Secret(json.dumps(s.reveal(), ensure_ascii=False)[1:-1]) for s in self.secrets)]

    def _handle_worker(self, index: int, event: dict[str, Any]) -> None:
        kind, task = event["kind"], event.get("task", "")
        if kind == "runner_on_start" and not task.startswith(("Validating arguments", "Include ")):
            self.events.worker(index, task[:1].lower() + task[1:])
        elif kind == "runner_on_ok" and (notice := event.get("notice")):
            self.events.notice(f"{notice[:1].upper()}{notice[1:]}.")
        elif kind in ("runner_on_failed", "runner_on_unreachable") and not event.get("ignore_errors"):
            cause = redact(_failure_text(event), self.secrets)
            role = event.get("role", "").rpartition(".")[2]
            lines = cause.removeprefix("Task failed: ").splitlines()[:20]
            self.run.failures[index] = Failure(
                role, task, "\n".join(lines), unreachable=kind == "runner_on_unreachable"
            )
            self.events.worker(index, "failed")


def _failure_text(event: dict[str, Any]) -> str:
    """The task's message, and its standard error unless the message quotes that already."""
    message: str = event.get("msg", "").strip()
    stderr: str = event.get("stderr", "").strip()
    if stderr in message:
        return message
    return f"{message}\n{stderr}" if message else stderr
