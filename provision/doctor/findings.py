"""What a check found."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

from provision.events import name_workers


@dataclass(frozen=True)
class Finding:
    id: str
    severity: str  # error, warning or info
    worker: int | None
    message: str
    fix: str = ""


@dataclass(frozen=True)
class Report:
    findings: list[Finding] = field(default_factory=list)
    summary: str = ""  # what was proved; empty if nothing was

    @property
    def ok(self) -> bool:
        return all(finding.severity != "error" for finding in self.findings)

    def as_data(self) -> dict[str, Any]:
        return {"ok": self.ok, "summary": self.summary, "findings": list(map(dataclasses.asdict, self.findings))}

    def lines(self) -> list[str]:
        """The same finding on many workers is one line."""
        alike: dict[tuple[str, str], list[int]] = {}
        for finding in self.findings:
            alike.setdefault((finding.message, finding.fix), []).extend(
                [] if finding.worker is None else [finding.worker]
            )
        return [
            (f"{name_workers(workers)}: " if workers else "") + message + (f" ({fix})" if fix else "")
            for (message, fix), workers in alike.items()
        ]
