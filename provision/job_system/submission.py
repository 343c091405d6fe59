"""Make a submission. Locking, consent and every refusal happen here, before anything costs."""

import os
import random
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from provision.agent.masking import Masker
from provision.cloud.failures import TRANSIENT
from provision.cloud.model import Order
from provision.context.context import Context
from provision.environments.lockfile import digest_of
from provision.errors import BadInput
from provision.events import Events
from provision.execution.attached import ALONE
from provision.execution.attempt import describe_command
from provision.execution.ids import new_job_id
from provision.filesync.tree import rescan
from provision.job_system import kept_inputs, snapshot, sweep
from provision.job_system.documents import Documents
from provision.job_system.model import Header, Invocation, Job, JobSpec, JobState, QueueStatus, Request, Submitted
from provision.job_system.snapshot import Snapshot
from provision.job_system.store import JobStore
from provision.operations.up import inputs
from provision.operations.up.bucket_zones import limits_zones
from provision.operations.up.buckets import warn_of_cache
from provision.operations.up.inputs import Options, UpInputs
from provision.operations.up.observe import Preparation
from provision.record.place import job_outputs
from provision.record.variables import masked
from provision.secret import Secret, hide_logins
from provision.slices import cost, outages
from provision.slices.choices import by_place, keeping_to, kind_of
from provision.spec import names
from provision.spec.arguments import parse_workers
from provision.spec.choices import choices_of
from provision.spec.lasting_outputs import require_lasting_outputs
from provision.spec.model import Spec
from provision.state import keys
from provision.text import count
from provision.workers import routes

DEFAULT_IDLE_SECONDS = 15 * 60
MAX_PARALLEL = 64
MAX_AFTER = 1000
_OUTAGE_SECONDS = 60


@dataclass(frozen=True)
class Submission:
    path: Path
    header: Header
    jobs: list[Job]
    spec: Spec
    zones: list[str]  # Its slices will be looked for in these, in this order.


@dataclass(frozen=True)
class Links:
    """How a submission's jobs relate to jobs that exist already."""

    after: list[Job] = field(default_factory=list)  # They wait for these.
    again: list[Job] = field(default_factory=list)  # `retry` puts these back, with their swept values alone.
    earlier: QueueStatus | None = None  # The queue that is gone, whose other rows the new table keeps.
    flags: dict[str, Any] | None = None  # The flags to keep for a later `retry`, if not this command's own.
    jobs_in_all: int = 0  # One `retry` may make several submissions, and quotes a price for all their jobs.


def prepare(ctx: Context, request: Request, path: Path, links: Links, *, joins_elsewhere: bool = False) -> Submission:
    """Fill the empty folder `path` with all that a store needs. Nothing in the cloud is changed.

    `joins_elsewhere` says that the queue has a controller on another machine, so its `parallel` is not known here.
    """
    if len(links.after) > MAX_AFTER:
        raise BadInput(f"--after names {len(links.after):,} jobs, and the limit is {MAX_AFTER:,}")
    if not request.job.argv:
        raise BadInput("there is no command to run", hint="it goes after `--`: tpuvm submit -- python train.py")
    if request.parallel is not None and not 1 <= request.parallel <= MAX_PARALLEL:
        raise BadInput(f"--parallel takes 1 to {MAX_PARALLEL} slices, not {request.parallel}")
    sweep.combinations(request.each)  # A sweep that is too big is refused before anything slow.
    spec = _load_spec(ctx)
    variables = sweep.combinations(request.each, taken={*spec.secrets, *request.job.variables})
    variables = [job.variables for job in links.again] or variables
    each = request.each or {name: [own[name] for own in variables] for name in variables[0]}
    if links.after and not links.again:
        request = replace(request, job=sweep.with_inputs(request.job, [job.outputs for job in links.after]))
    for name in request.job.variables:
        names.check_settable(name)
    others = {*spec.secrets, *spec.variables, *request.job.variables}
    sweep.check_command(request.job.argv, each, others, spec.outputs)
    require_lasting_outputs(spec, "`submit`", local=ctx.local)
    keys.require_openssh()
    routes.require_tunnel_tools(spec, ctx.cloud_config)
    _ = ctx.cloud_config.ssh_port
    resolved = inputs.resolve(ctx, spec, Options())
    if request.job.workers:
        fewest = min(choice.accelerator.workers for choice in choices_of(spec) if choice.accelerator)
        parse_workers(request.job.workers, fewest * spec.slices)
    orders = outages.retry(
        lambda: _preflight(ctx, resolved), ctx.events, ctx.clock, seconds=_OUTAGE_SECONDS, kinds=TRANSIENT
    )
    if spec.budget is not None and (priced := _only_priced(ctx, spec, orders)) != orders:
        orders, spec = priced, keeping_to(spec, priced)
    price = _hourly_price(orders, needed=spec.budget is not None)
    parallel = request.parallel or (None if joins_elsewhere else _parallel_now(ctx))
    _tell_price(ctx, orders, price, links.jobs_in_all or len(variables), parallel)
    warn_of_cache(ctx, spec, [order.zone for order in orders])
    resolved = _with_lock_written(resolved)

    # The controller may act as another account and user, so whose the slices are is settled here.
    spec = spec.replace(project=ctx.cloud.project, owner=ctx.owner, ssh_user=spec.ssh_user or names.default_login())
    if limits_zones(spec):
        spec = keeping_to(spec, orders)
    keeping = kept_inputs.plan(ctx, spec, resolved.tree)
    flags = ctx.settings.stored_flags() if links.flags is None else links.flags
    snapshot.save(path, replace(resolved, spec=spec), request.job, hourly_price=price, keeping=keeping, flags=flags)
    jobs = links.again or [
        Job(id=job_id, variables=own, after=[job.id for job in links.after])
        for job_id, own in zip(_new_ids(len(variables)), variables, strict=True)
    ]
    if spec.outputs:
        jobs = [job.but(outputs=job.outputs or job_outputs(spec.outputs, ctx.name, job.id)) for job in jobs]
    header = new_header(ctx).but(
        parallel=request.parallel,
        budget=spec.budget,
        is_priced=price is not None,
        spent_earlier=links.earlier.spent + links.earlier.spent_before if links.earlier else 0,
    )
    listed = write_jobs(path, header, jobs, request.job, resolved.user_files.secrets, links)
    return Submission(path, header, listed, spec, [order.zone for order in orders])


def new_header(ctx: Context) -> Header:
    return Header(
        name=ctx.name,
        id=os.urandom(4).hex(),
        owner=ctx.owner,
        project=ctx.cloud.project,
        local=ctx.local,
        began=ctx.clock.now().timestamp(),
    )


def write_jobs(
    path: Path,
    header: Header,
    jobs: list[Job],
    spec: JobSpec,
    secrets: Mapping[str, Secret],
    links: Links | None = None,
) -> list[Job]:
    """Write a submission's list of jobs. Returns them as listings show them, with no secret in them.

    Only a queue's jobs have `links`, and only they can be retried.
    """
    masker = Masker(secret.reveal() for secret in secrets.values())
    hidden = {job.id: masked(job.variables, secrets, job.variables) for job in jobs}
    shared = {name: value for name, value in spec.variables.items() if name not in (*ALONE, sweep.INPUTS)}
    submitted = Submitted(
        queue=header,
        jobs=[job.but(command=masker.text(describe_command(spec.argv))) for job in jobs],
        masked_variables={job.id: hidden[job.id] for job in jobs if hidden[job.id] != job.variables},
        shared_variables=masked(shared, secrets),
    )
    if links:
        submitted = _with_links(submitted, links, _masked(Snapshot(path).invocation(), masker, secrets))
    Documents(path).write("jobs.json", submitted)
    return [submitted.listed(job) for job in submitted.jobs]


def _with_links(submitted: Submitted, links: Links, invocation: Invocation) -> Submitted:
    key = digest_of([invocation.model_dump(mode="json")])[:12]
    earlier = links.earlier or QueueStatus(name=submitted.queue.name, jobs=[])
    return submitted.but(
        jobs=[job.but(invocation=key) for job in submitted.jobs],
        progress={job.id: job.progress() for job in links.again},
        succeeded=[job.id for job in links.after if job.state is JobState.SUCCEEDED],
        earlier=[job for job in earlier.jobs if job.state.is_over],
        invocations={**earlier.invocations, key: invocation},
    )


def _masked(invocation: Invocation, masker: Masker, secrets: Mapping[str, Secret]) -> Invocation:
    def mask(value: Any) -> Any:
        if isinstance(value, dict):
            return {
                key: masked({key: one}, secrets)[key] if isinstance(one, str) else mask(one)
                for key, one in value.items()
            }
        if isinstance(value, list):
            return list(map(mask, value))
        return hide_logins(masker.text(value)) if isinstance(value, str) else value

    return invocation.but(
        argv=mask(invocation.argv), variables=mask(invocation.variables), flags=mask(invocation.flags)
    )


def _load_spec(ctx: Context) -> Spec:
    spec = inputs.load_spec(ctx, Options())
    try:
        names.check_name(f"{ctx.name}-q999")
    except BadInput:
        raise BadInput(f"{ctx.title} leaves no room for -q0 in its slices' names", hint="use a shorter name") from None
    if spec.type is None:
        raise BadInput("a queue's slices need a type", hint="set `type`, or add --type v3-8 (`tpuvm types` lists them)")
    if spec.idle_timeout == 0:
        raise BadInput(
            "a queue's slices need an idle_timeout, which ends their bill if the controller is lost",
            hint="add --idle-timeout 15m",
        )
    return spec.replace(idle_timeout=spec.idle_timeout or DEFAULT_IDLE_SECONDS)


def _preflight(ctx: Context, resolved: UpInputs) -> list[Order]:
    """All that `up` would refuse or ask before it made the first slice."""
    first = replace(resolved, spec=resolved.spec.replace(name=f"{ctx.name}-q0", budget=None))
    preparation = Preparation(ctx, Options(), first, None, None)
    preparation.run_preflight()
    return [order for order, _ in preparation.prepared]


def _only_priced(ctx: Context, spec: Spec, orders: list[Order]) -> list[Order]:
    """Zones that the user did not choose are no reason to refuse a budget, as long as one has a price."""
    chosen = {zone for choice in choices_of(spec) for zone in choice.zones}
    priced = {kind_of(order) for order in orders if order.hourly_price}
    kept = [one for one in orders if one.hourly_price or one.zone in chosen or kind_of(one) not in priced]
    if left_out := [place for place, order in by_place(orders).items() if order not in kept]:
        ctx.events.notice(f"Leaving out {', '.join(left_out)}, where a budget cannot be kept as no price is known.")
    return kept


def _hourly_price(orders: list[Order], *, needed: bool) -> float | None:
    """The price of one slice, in the most expensive of its choices and zones."""
    unknown = [order for order in orders if order.hourly_price is None]
    if unknown and needed:
        zones = [order.zone for order in unknown if kind_of(order) == kind_of(unknown[0])]
        raise BadInput(
            f"a budget cannot be kept, as tpuvm knows no price for {kind_of(unknown[0])} in {', '.join(zones)}",
            hint="drop the budget, or choose another zone or tier",
        )
    return None if unknown else max(order.hourly_price or 0 for order in orders)


def _parallel_now(ctx: Context) -> int:
    running = JobStore.of_name(ctx.name)
    status = running.status(ctx.clock.now().timestamp()) if running.exists() else None
    return status.parallel if status and not status.is_over else 1


def _tell_price(ctx: Context, orders: list[Order], price: float | None, job_count: int, parallel: int | None) -> None:
    """Quote one price: the most that the jobs' slices can cost in an hour."""
    kinds = " or ".join(dict.fromkeys(map(kind_of, orders)))
    order = max(orders, key=lambda one: _hourly_price([one], needed=False) or 0)
    if parallel is None:
        slices, each, total = "as many slices as the queue may have", "each ", price
    else:
        number = min(parallel, job_count)
        slices, each, total = "up to " * (number > 1) + count(number, "slice"), "", price and price * number
    free = " on Google; here it is free" if ctx.local else ""
    text = f"{count(job_count, 'job')} on {slices} ({kinds}), {each}{cost.format_price(total, order.tier)}{free}."
    if price and any(_hourly_price([one], needed=False) != price for one in orders):
        text += f" That is the highest price, in {order.zone}."
    ctx.events.notice(text)


def _with_lock_written(resolved: UpInputs) -> UpInputs:
    """A new lock is one of the project's files, so the code is scanned again."""
    if not (resolved.resolved_lock and resolved.resolved_lock.changed):
        return resolved
    resolved.resolved_lock.write()
    return replace(resolved, tree=resolved.tree and rescan(resolved.tree, Events()))


def _new_ids(number: int) -> list[str]:
    """They look like any job's id, and their ends count upwards."""
    moment = new_job_id().rpartition("-")[0]
    first = random.SystemRandom().randrange(0x10000 - number)
    return [f"{moment}-{first + offset:04x}" for offset in range(number)]
