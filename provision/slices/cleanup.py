"""Delete slices and firewall rules together, and name whatever remains."""

import time
from dataclasses import dataclass, field
from functools import partial

from provision.cloud.model import Rule
from provision.context.target import Target
from provision.errors import TpuvmError
from provision.slices import delete, outages, ownership
from provision.slices.lookup import Group

RULE_SECONDS = 600  # How long an outage is waited out for firewall rules, which cost nothing.


@dataclass(frozen=True)
class DeletionPlan:
    groups: list[Group]
    rules: list[Rule]
    recovery: str | None = None  # the job whose watcher is to give up
    running: list[str] = field(default_factory=list)  # the work that ends with the slice
    holder: str | None = None  # the command on this machine that is working on the name

    def words(self) -> list[str]:
        words = []
        for group in self.groups:
            kind = "request" if group.request and not group.slices else "slice"
            words.append(f"the {kind} {group.name} in {group.zone} ({group.first.type}, {group.state})")
        if self.recovery:
            words.append(f"the recovery of the job {self.recovery}")
        return words + [f"the firewall rule {rule.name}" for rule in self.rules]


class NotAllDeleted(TpuvmError):
    def __init__(self, slices: list[str], rules: list[str]) -> None:
        lines = ["not everything was deleted. There remains:", *slices, *rules]
        super().__init__("\n  - ".join(lines), hint="try again")
        self.slice_remains = bool(slices)


def dispose(target: Target, doomed: DeletionPlan) -> None:
    """Rules go first: a slice tells which Shared VPC host has its rules, and nothing else would once it is gone.

    If Compute Engine is down they wait until after the slices, so that they never keep a bill running.
    """
    rules = sorted(doomed.rules, key=lambda rule: not rule.allows)
    failed = _delete_rules(target, rules, seconds=0)
    slices_left = []
    for group in doomed.groups:
        try:
            delete.remove(target, group)
            ownership.forget(target, group.name, group.zone)
        except TpuvmError as error:
            billed = ", which is billed" if group.billed else ""
            slices_left.append(f"the slice {group.name} in {group.zone}{billed}. {error.message}")
    if any(outages.is_outage(error) for _, error in failed):
        failed = _delete_rules(target, [rule for rule, _ in failed], seconds=RULE_SECONDS)
    rules_left = []
    for rule, cause in failed:
        command = f"gcloud compute firewall-rules delete {rule.name} --project {rule.project}"
        rules_left.append(f"the firewall rule {rule.name}. {cause.message}\n    An administrator can: {command}")
    if slices_left or rules_left:
        raise NotAllDeleted(slices_left, rules_left)


def _delete_rules(target: Target, rules: list[Rule], *, seconds: float) -> list[tuple[Rule, TpuvmError]]:
    """The rules that remain, each with the reason. An outage that lasts for `seconds` leaves the rest untried."""
    deadline = time.monotonic() + seconds
    failed: list[tuple[Rule, TpuvmError]] = []
    for position, rule in enumerate(rules):
        target.events.status(rule.name, "deleting")
        try:
            outages.retry(target, partial(_delete_rule, target, rule), seconds=deadline - time.monotonic())
        except TpuvmError as error:
            if outages.is_outage(error):
                return failed + [(untried, error) for untried in rules[position:]]
            failed.append((rule, error))
    return failed


def _delete_rule(target: Target, rule: Rule) -> None:
    target.cloud.compute.delete_rule(rule.project, rule.name)
