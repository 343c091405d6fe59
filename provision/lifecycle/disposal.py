"""Delete slices and firewall rules together, and name whatever remains."""

from dataclasses import dataclass

from provision.cloud.model import Rule
from provision.errors import TpuvmError
from provision.lifecycle import removal
from provision.lifecycle.groups import Group
from provision.lifecycle.target import Target


@dataclass(frozen=True)
class Doomed:
    groups: list[Group]
    rules: list[Rule]
    recovery: str | None = None  # the job whose watcher is to give up

    def words(self) -> list[str]:
        kinds = [(group, "request" if group.request and not group.slices else "slice") for group in self.groups]
        slices = [f"the {kind} {g.name} in {g.zone} ({g.first.type}, {g.state})" for g, kind in kinds]
        slices += [f"the recovery of the job {self.recovery}"] if self.recovery else []
        return slices + [f"the firewall rule {rule.name}" for rule in self.rules]


def dispose(target: Target, doomed: Doomed) -> None:
    """Rules go first: a slice tells which Shared VPC host has its rules, and nothing else would once it is gone."""
    remaining = []
    for rule in sorted(doomed.rules, key=lambda rule: not rule.allows):
        target.events.status(rule.name, "deleting")
        try:
            target.cloud.compute.delete_rule(rule.project, rule.name)
        except TpuvmError as error:
            command = f"gcloud compute firewall-rules delete {rule.name} --project {rule.project}"
            remaining.append(f"the firewall rule {rule.name}. {error.message}\n    An administrator can: {command}")
    for group in doomed.groups:
        try:
            removal.remove(target, group)
        except TpuvmError as error:
            billed = ", which is billed" if group.billed else ""
            remaining.append(f"the slice {group.name} in {group.zone}{billed}. {error.message}")
    if remaining:
        raise TpuvmError("\n  - ".join(["not everything was deleted. There remains:", *remaining]), hint="try again")
