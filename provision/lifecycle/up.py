"""`up`: make the slice what the spec says, from any state."""

import dataclasses
import functools
from dataclasses import dataclass

from provision.cloud.model import Order
from provision.doctor.findings import Report
from provision.errors import Interrupted, TpuvmError
from provision.lifecycle import addressing, billing, groups, intent, orders, plan, safeguards, supplying
from provision.lifecycle.acquiring import Acquirer
from provision.lifecycle.deadlines import Deadlines
from provision.lifecycle.furnishing import Furnisher, planned_changes
from provision.lifecycle.groups import Group
from provision.lifecycle.identity import Identity, owner_of
from provision.lifecycle.intent import Intent, Options, Pinned
from provision.lifecycle.networking import Firewall, needs_of
from provision.lifecycle.orders import Wanted
from provision.lifecycle.plan import Step
from provision.lifecycle.reaching import reach, require_ready
from provision.lifecycle.rules import Needs
from provision.lifecycle.target import Target
from provision.lifecycle.vetting import Vetter
from provision.lifecycle.working import Seen, SliceLost, observe
from provision.ssh.failures import Unreachable
from provision.ssh.fleet import Fleet
from provision.state import keys, locks
from provision.syncing.tree import scan

_MOST_LOSSES = 3


@dataclass(frozen=True)
class Outcome:
    intent: Intent
    zone: str
    group: Group | None  # none only in a dry run
    changes: list[str]
    report: Report | None = None
    platform: str = "tpu"


def up(target: Target, options: Options, pinned: Pinned | None = None) -> Outcome:
    if pinned:
        options = dataclasses.replace(options, force=True)  # it was vetted, or forced, at launch
    spec = pinned.spec if pinned else intent.load_spec(target, options)
    keys.require_openssh()
    addressing.require_tunnel_tools(target)
    addressing.ssh_port()
    project = target.cloud.project
    if (old := target.displaced) and not old.local and not options.dry_run:
        target.events.warning(
            f"{target.name!r} was bound to the project {old.project}. If it still runs there, it is billed until "
            f"`tpuvm down {target.name} --project {old.project}`."
        )
    with locks.holding(target.name, "up", target.events):
        # All that needs no cloud comes first.
        settled = intent.settle(target, spec, options, pinned) if spec.type else None
        if not target.local:
            caller = target.cloud.caller
            target.events.notice(f"Project {project}, as {caller.account or 'an unnamed account'} ({caller.source}).")
        zones = [*spec.zones, *([target.binding.zone] if target.binding else [])]
        group = groups.choose(target, groups.namesakes(target, target.cloud.tpu.inventory(), zones or None))
        spec = intent.inherit(spec, group)
        settled = dataclasses.replace(settled, spec=spec) if settled else intent.settle(target, spec, options)
        run = _Up(target, options, settled, group, pinned)
        run.prepare()
        return run.rehearse() if options.dry_run else run.perform()


def _deadlines(settled: Intent, group: Group | None) -> Deadlines:
    """A deadline of which the settings say nothing stays, since a colleague may rely on it."""
    spec, old = settled.spec, Deadlines.of(group.first) if group else Deadlines()
    return Deadlines(
        old.idle_timeout if spec.idle_timeout is None else spec.idle_timeout,
        old.max_lifetime if spec.max_lifetime is None else spec.max_lifetime,
        roots_count=not settled.blueprint.lock.environment.client_variables,
    )


class _Up:
    def __init__(
        self, target: Target, options: Options, settled: Intent, group: Group | None, pinned: Pinned | None
    ) -> None:
        self._pinned = pinned
        self._deadlines = pinned.deadlines if pinned else _deadlines(settled, group)
        self.target, self.options, self.intent, self.group = target, options, settled, group
        self.firewall = Firewall(target, may_outrank=target.yes)
        self.changes: list[str] = []
        self._metadata = group.first.metadata if group and plan.will_last(group) else settled.spec.metadata
        self.login = addressing.find_login(target, self._metadata, register=False)

    @property
    def wanted(self) -> Wanted:
        return Wanted(
            self.intent.spec, self.intent.accelerator, self.intent.runtime_version, self.login.name, self._deadlines
        )

    @functools.cached_property
    def _prepared(self) -> list[tuple[Order, Needs]]:
        return orders.prepare(self.target, self.wanted)

    @property
    def _vetter(self) -> Vetter:
        return Vetter(self.target, self.options, self.wanted, self.intent.blueprint.lock.environment)

    def prepare(self) -> None:
        if self.group:
            self._vetter.may_use(self.group)
        if self.group and plan.will_last(self.group):
            self._vetter.may_keep(self.group)
        elif not self.options.dry_run:
            self._vetter.may_create([order for order, _ in self._prepared])
            self.firewall.approve(self.firewall.plan(self._prepared[0][1]))

    def _early_changes(self) -> list[str]:
        settled = self.intent.settled
        changes = [f"write {settled.path.name}"] if settled and settled.changed else []
        return changes + (["add your SSH key to OS Login"] if self.login.key_was_missing else [])

    def rehearse(self) -> Outcome:
        target, group, wanted = self.target, self.group, self.wanted
        changes, step = self._early_changes(), plan.next_step(group)
        seen: Seen = {index: {} for index in range(wanted.accelerator.workers * wanted.spec.slices)}
        if group is None or not plan.will_last(group):
            zones = [order.zone for order, _ in self._prepared]
            changes += [f"delete {group.name}, which is {group.state}"] if group else []
            changes += [wanted.describe(zones), *self.firewall.plan(self._prepared[0][1]).changes()]
            return Outcome(
                self.intent, zones[0], None, changes + planned_changes(self.intent, self.intent.blueprint, seen)
            )
        changes += {Step.START: [f"start {group.name}"], Step.WAIT: [f"wait, as it is {group.state}"]}.get(step, [])
        identity = Identity(target.cloud.project, group.zone, group.name, owner_of(target))
        for one in group.slices:
            amendments = plan.amendments(wanted, identity, group, one, not self.login.through_os_login)
            changes += [words for words, _ in amendments.values()]
        changes += self.firewall.plan(needs_of(target, group)).changes()
        if changes in ([], ["write tpuvm.lock"]):
            seen = self._reach(group, patience=10)[1]
        return Outcome(
            self.intent, group.zone, group, changes + planned_changes(self.intent, self.intent.for_group(group), seen)
        )

    def perform(self) -> Outcome:
        self.changes += self._early_changes()
        if self.intent.settled and self.intent.settled.changed:
            self.intent.settled.write()
        if self.login.key_was_missing:
            self.login = addressing.find_login(self.target, self._metadata, register=True)
        try:
            for _ in range(0 if self._pinned else _MOST_LOSSES - 1):
                try:
                    return self._converge()
                except SliceLost as loss:
                    self.target.events.warning(f"{loss.message} while it was being set up; starting over.")
                    self.group = groups.find(self.target)
            return self._converge()
        except KeyboardInterrupt:
            raise self._with_what_is_left(Interrupted("interrupted")) from None
        except TpuvmError as error:
            raise self._with_what_is_left(error) from error.__cause__

    def _with_what_is_left(self, error: TpuvmError) -> TpuvmError:
        """The slice is kept: capacity is scarce, and the next `up` resumes."""
        error.left, exists = billing.what_is_left(self.target)
        if exists:
            onward = f"`tpuvm up {self.target.name}` resumes; `tpuvm down {self.target.name}` deletes it"
            error.hint = f"{error.hint}\n{onward}".strip()
            error.exit_code = 1 if error.exit_code == 2 and self.changes else error.exit_code
        return error

    def _reach(self, group: Group, patience: float) -> tuple[Fleet, Seen]:
        folder = self.intent.tree.folder if self.intent.tree else None
        return reach(self.target, group, self.login.name, lambda fleet: observe(fleet, folder, holders=False), patience)

    def _converge(self) -> Outcome:
        target, events = self.target, self.target.events
        if self.group:
            target.bind(self.group.zone)
        with events.phase("Slice"):
            acquirer = Acquirer(
                target, self.wanted, lambda: [order for order, _ in self._prepared], self._vetter.may_use,
                not self.login.through_os_login, self.changes,
            )  # fmt: skip
            group = acquirer.acquire(self.group)
        target.bind(group.zone, client_variables=self.intent.client_variables(group.first.name))
        if not self._pinned:
            supplying.remember(target)
        with events.phase("Firewall"):
            self.changes += self.firewall.apply(self.firewall.plan(needs_of(target, group), tidy=True))
        # The lock may be new, and a wait for a slice leaves hours for edits.
        waited = self.changes or group != self.group
        if (tree := self.intent.tree) and waited and not self._pinned:
            self.intent = dataclasses.replace(self.intent, tree=scan(tree.root, self.intent.spec.env_file, events))
        with events.phase("SSH"):
            fleet, seen = self._reach(group, self.intent.spec.boot_timeout)
        try:
            with fleet.session(0, "presence.hold", None):
                safeguards.enforce_deadlines(fleet, group, seen, events)
                safeguards.check_outputs(fleet, group, self.intent.spec.outputs, seen, events)
                report = Furnisher(target, self.intent, self.intent.for_group(group), fleet, self.changes).furnish(seen)
        except TpuvmError as error:
            require_ready(target, groups.refresh(target, group))  # a preemption looks like any failure over SSH
            if isinstance(error, Unreachable):
                fleet.close(error.causes)
            raise
        return Outcome(self.intent, group.zone, group, self.changes, report, seen[0]["platform"])
