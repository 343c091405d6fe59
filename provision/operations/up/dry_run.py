"""`up --dry-run`: the changes that `up` would make."""

from provision.agent.protocol.boot import NO_BOOT_SCRIPT
from provision.agent.protocol.worker import WorkerFacts
from provision.cloud.group import Group
from provision.errors import TpuvmError
from provision.operations.up.compile_cache import keeping_mount
from provision.operations.up.install import planned_changes
from provision.operations.up.observe import Outcome, Preparation
from provision.slices import choices, numbering, plan, setbacks
from provision.slices.changes import Change, ChangeKind, describe, of_kind
from provision.slices.deadlines import Deadlines
from provision.slices.firewall import needs_of
from provision.slices.labels import Identity
from provision.slices.plan import Step
from provision.workers.connect import Seen

_SSH_SECONDS = 10
_SSH_FAILS_BEFORE = {ChangeKind.START, ChangeKind.WAIT, ChangeKind.SSH_KEY}
_SSH_MAY_FAIL_BEFORE = {ChangeKind.TAG, ChangeKind.FIREWALL}


def dry_run(ready: Preparation) -> Outcome:
    if ready.group is None or not plan.will_last(ready.group):
        return _for_new_slice(ready)
    return _for_existing_slice(ready, ready.group)


def _empty_workers(ready: Preparation) -> Seen:
    empty = WorkerFacts(
        code=None,
        secrets=None,
        peers=None,
        deadlines=None,
        destination=None,
        home="",
        platform="",
        workdir="",
        layers={},
        environment=None,
        boot=NO_BOOT_SCRIPT,
        holders=[],
    )
    return dict.fromkeys(range(ready.wanted.accelerator.workers * ready.wanted.spec.slices), empty)


def _for_new_slice(ready: Preparation) -> Outcome:
    ctx = ready.ctx
    places = choices.by_place([order for order, _ in ready.prepared])
    places, reasons = setbacks.in_order(ctx.cloud, places, ctx.clock.now())
    for reason in () if ready.wanted.spec.race else reasons:
        ctx.events.notice(reason)
    orders = list(places.values())
    first = orders[0]
    wanted, needs = next(
        (wanted, needs) for wanted, pairs in ready.by_choice for order, needs in pairs if order is first
    )
    changes = ready.early_changes()
    if ready.group:
        changes.append(plan.deletion(ready.group))
    ways = [one.describe([order.zone for order, _ in pairs]) for one, pairs in ready.by_choice]
    changes.append(Change(ChangeKind.CREATE, (", and " if wanted.spec.race else ", or else ").join(ways)))
    changes += of_kind(ChangeKind.FIREWALL, ready.firewall.plan(needs).changes())
    ready.inputs = ready.inputs.with_spec(wanted.spec)
    on_workers = planned_changes(ready.inputs, ready.inputs.blueprint, _empty_workers(ready))
    return Outcome(
        ready.inputs,
        first.zone,
        None,
        describe(changes) + on_workers,
        google_lifetime=first.lifetime_seconds,
        deadlines=ready.wanted.deadlines_in(first.zone),
        orders=orders,
    )


def _for_existing_slice(ready: Preparation, group: Group) -> Outcome:
    ctx = ready.ctx
    changes, step = ready.early_changes(), plan.next_step(group)
    if step is Step.START:
        changes.append(Change(ChangeKind.START, f"start {group.name}"))
    elif step is Step.WAIT:
        changes.append(Change(ChangeKind.WAIT, f"wait, as it is {group.shown_state}"))
    identity = Identity(ctx.cloud.project, group.zone, group.name, ctx.owner)
    self_delete = ctx.cloud.backend_of(group).self_delete_plan(group)
    for one in group.slices:
        updates = plan.updates(
            ready.wanted,
            identity,
            group,
            one,
            self_delete=self_delete,
            now=ctx.clock.now(),
            add_key=not ready.login.through_os_login,
        )
        changes += [update.change for update in updates]
    changes += of_kind(
        ChangeKind.FIREWALL,
        ready.firewall.plan(needs_of(ctx.cloud.project, ctx.spec, ctx.owner, group)).changes(),
    )
    seen = _observe(ready, group, {change.kind for change in changes})
    if seen is None:
        on_workers = ["install whatever the workers lack, which is known only once they can be reached"]
    else:
        group = numbering.as_learnt(group)  # The workers may have told their numbers only just now.
        on_workers = planned_changes(ready.inputs, keeping_mount(ready.inputs.for_group(group), seen), seen)
    old = Deadlines.anchored(group.first)
    deadlines = ready.wanted.deadlines.replacing(old, ctx.clock.now(), group.ends_at)
    return Outcome(ready.inputs, group.zone, group, describe(changes) + on_workers, deadlines=deadlines)


def _observe(ready: Preparation, group: Group, pending: set[ChangeKind]) -> Seen | None:
    """What the workers have, or None if that is unknown until the pending changes are made."""
    if not group.workers:
        return _empty_workers(ready)
    if pending & _SSH_FAILS_BEFORE:
        return None
    try:
        return ready.reach(group, wait_seconds=_SSH_SECONDS)[1]
    except TpuvmError:
        if pending & _SSH_MAY_FAIL_BEFORE:
            return None
        raise
