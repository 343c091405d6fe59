"""`up`: make the slice what the spec says, from any state."""

import dataclasses
import functools

from provision.agent.protocol_worker import StayBusy
from provision.cloud.failures import PASSING
from provision.context.target import Target
from provision.errors import Interrupted, SliceLost, TpuvmError
from provision.filesync.tree import scan
from provision.operations import sync_cache
from provision.operations.up import inputs
from provision.operations.up.dry_run import rehearse
from provision.operations.up.inputs import Options, Pinned
from provision.operations.up.install import Installer
from provision.operations.up.observe import Outcome, Preparation
from provision.slices import cost, lookup, outages, preemption
from provision.slices.acquire import Acquirer
from provision.slices.changes import Change, ChangeKind, describe, of_kind
from provision.slices.firewall import needs_of
from provision.ssh.failures import Unreachable
from provision.state import keys, locks
from provision.workers import routes, safeguards
from provision.workers.reconnect import require_ready

_MOST_LOSSES = 3
_LOOK_SECONDS = 600


def up(target: Target, options: Options, pinned: Pinned | None = None) -> Outcome:
    if pinned:
        options = dataclasses.replace(options, force=True)  # it was vetted, or forced, at launch
    spec = pinned.spec if pinned else inputs.load_spec(target, options)
    keys.require_openssh()
    routes.require_tunnel_tools(target.spec)
    _ = target.cloud_config.ssh_port  # A bad port is refused before anything is billed.
    project = target.cloud.project
    if (old := target.displaced) and not old.local and not options.dry_run:
        target.events.warning(
            f"{target.name!r} was bound to the project {old.project}. If it still runs there, it is billed until "
            f"`tpuvm down {target.name} --project {old.project}`."
        )
    with locks.holding(target.name, "up", target.events):
        # All that needs no cloud comes first.
        settled = inputs.settle(target, spec, options, pinned) if spec.type else None
        if not target.local:
            caller = target.cloud.caller
            target.events.notice(f"Project {project}, as {caller.account or 'an unnamed account'} ({caller.source}).")
        zones = [*spec.zones, *([target.binding.zone] if target.binding else [])]
        inventory = outages.retry(
            lambda: target.cloud.inventory(), target.events, target.clock, seconds=spec.wait, kinds=PASSING
        )
        group = lookup.choose(target.ref, lookup.same_name_slices(target.cloud, target.ref, inventory, zones or None))
        spec = inputs.inherit(spec, group)
        settled = dataclasses.replace(settled, spec=spec) if settled else inputs.settle(target, spec, options)
        ready = Preparation(target, options, settled, group, pinned)
        ready.vet()
        return rehearse(ready) if options.dry_run else _perform(ready)


def _perform(ready: Preparation) -> Outcome:
    changes = ready.early_changes()
    if ready.intent.settled and ready.intent.settled.changed:
        ready.intent.settled.write()
    if ready.login.key_is_missing:
        ready.login = routes.find_login(ready.target, ready.metadata, register=True)
    try:
        for _ in range(0 if ready.pinned else _MOST_LOSSES - 1):
            try:
                return _converge(ready, changes)
            except SliceLost as loss:
                locks.raise_if_cancelled(ready.target.name)
                ready.target.events.warning(f"{loss.message} while it was being set up; starting over.")
                ready.group = outages.retry(
                    lambda: lookup.find(ready.target.cloud, ready.target.ref),
                    ready.target.events,
                    ready.target.clock,
                    seconds=_LOOK_SECONDS,
                )
        return _converge(ready, changes)
    except KeyboardInterrupt:
        raise _with_what_is_left(ready.target, changes, Interrupted("interrupted")) from None
    except TpuvmError as error:
        raise _with_what_is_left(ready.target, changes, error) from error.__cause__


def _with_what_is_left(target: Target, changes: list[Change], error: TpuvmError) -> TpuvmError:
    """The slice is kept: capacity is scarce, and the next `up` resumes."""
    error.left, exists = cost.what_is_left(target.cloud, target.ref)
    if exists and not isinstance(error, locks.Cancelled):
        onward = f"`tpuvm up {target.name}` resumes; `tpuvm down {target.name}` deletes it"
        error.hint = f"{error.hint}\n{onward}".strip()
        error.exit_code = 1 if error.exit_code == 2 and changes else error.exit_code
    return error


def _converge(ready: Preparation, changes: list[Change]) -> Outcome:
    target, events = ready.target, ready.target.events
    if ready.group:
        target.bind(ready.group.zone)
    with events.phase("Slice"):
        acquirer = Acquirer(
            target.cloud,
            target.ref,
            target.owner,
            events,
            target.clock,
            ready.wanted,
            bind=target.bind,
            orders=lambda: [order for order, _ in ready.prepared],
            check_usable=ready.vetter.may_use,
            add_key=not ready.login.through_os_login,
            changes=changes,
        )
        group = acquirer.acquire(ready.group)
    if group.metadata_hidden:
        events.warning(
            f"Google does not show the metadata of {target.title}, so its keys and deadlines stay as they are."
        )
    # The slice is billed from here on, so a short outage must not leave it half set up.
    retry = functools.partial(
        outages.retry, events=target.events, clock=target.clock, seconds=ready.intent.spec.boot_timeout, kinds=PASSING
    )
    target.bind(group.zone, client_variables=ready.intent.client_variables(group.first.name))
    if not ready.pinned:
        sync_cache.remember(target)
    with events.phase("Firewall"):
        applied = retry(
            lambda: ready.firewall.apply(
                ready.firewall.plan(needs_of(target.cloud.project, target.spec, target.owner, group), tidy=True)
            )
        )
        changes += of_kind(ChangeKind.FIREWALL, applied)
    # The lock may be new, and a wait for a slice leaves hours for edits.
    waited = changes or group != ready.group
    if (tree := ready.intent.tree) and waited and not ready.pinned:
        ready.intent = dataclasses.replace(ready.intent, tree=scan(tree.root, ready.intent.spec.env_file, events))
    with events.phase("SSH"):
        fleet, seen = retry(lambda: ready.reach(group, ready.intent.spec.boot_timeout))
    try:
        with fleet.session(0, StayBusy(), timeout=None):
            if not group.metadata_hidden:
                enforcement = safeguards.enforce_deadlines(fleet, group, seen, events)
            safeguards.check_outputs(fleet, group, ready.intent.spec.outputs, seen, events, target.cloud_config)
            report = Installer(target, ready.intent, ready.intent.for_group(group), fleet, changes).install(seen)
    except TpuvmError as error:
        # Over SSH, a preemption looks like any other failure.
        require_ready(target, preemption.look_after_failure(target.cloud, group, fleet, target.events, target.clock))
        if isinstance(error, Unreachable):
            fleet.close(error.causes)
        raise
    left_out = report.left_out if report else seen[0]["environment"]["left_out"] if seen[0]["environment"] else []
    return Outcome(
        ready.intent, group.zone, group, describe(changes), report, seen[0]["platform"], left_out, enforcement
    )
