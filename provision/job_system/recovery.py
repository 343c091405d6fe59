"""Make the submission of a `run --recover`, or take up the job that its store has. The caller controls the store."""

import shutil
from dataclasses import replace
from pathlib import Path

from provision.cloud.group import Group
from provision.context.context import Context
from provision.errors import BadInput
from provision.execution.ids import new_job_id
from provision.job_system import exit_policy, kept_inputs, snapshot
from provision.job_system.documents import Documents
from provision.job_system.model import Job, JobSpec, Progress, Submitted
from provision.job_system.snapshot import Snapshot
from provision.job_system.store import RecoveryStore
from provision.job_system.submission import new_header, write_jobs
from provision.operations import needs_up, sync
from provision.operations.run import prepare_code
from provision.operations.up import inputs
from provision.operations.up.bucket_zones import BucketZones, limits_zones
from provision.operations.up.inputs import Options, Pinned, UpInputs
from provision.operations.up.observe import Preparation
from provision.slices import budget, choices, lookup, orders
from provision.slices.deadlines import Deadlines
from provision.spec.lasting_outputs import require_outputs
from provision.spec.model import Spec
from provision.spec.names import default_login
from provision.workers import reconnect
from provision.workers.connect import connected, observe, on_workers


def prepare(ctx: Context, spec: JobSpec, path: Path, *, sync_first: bool | None) -> Job:
    """Fill the empty folder `path`, and sync, so that the first attempt runs the same code as any later one."""
    options = Options(shared=spec.shared)
    ctx.settings.follow_last_up()
    settings = inputs.load_spec(ctx, options)
    if spec.then == "down":
        require_outputs(settings, "--then down")
    group = reconnect.require_ready(ctx.ref, lookup.require(ctx.cloud, ctx.ref))
    lookup.claim(ctx.ref, ctx.owner, group, "run", shared=spec.shared)
    settings = settings_of_replacement(settings, group)
    resolved = inputs.resolve(ctx, settings, options)
    _require_environment(ctx, resolved.blueprint.identity)
    deadlines = Deadlines.anchored(group.first)
    if settings.any_of:
        settings = _with_choices_checked(ctx, resolved, needs_prices=bool(deadlines.budget))
        deadlines = replace(deadlines, hourly_price=group.hourly_price if deadlines.budget else None)
    elif limits_zones(settings):
        wanted = orders.Wanted(settings, resolved.accelerator, resolved.runtime_version, "", Deadlines())
        zones = BucketZones(ctx, settings, resolved.image).choose(orders.candidate_zones(wanted))
        settings = settings.replace(zones=zones)
    if not settings.outputs and not settings.outputs_off:
        ctx.events.warning(
            "There is no `outputs`, so checkpoints are lost with the slice, and each attempt starts over."
        )
    prepare_code(ctx, sync=sync_first)
    exit_policy.prepare(ctx, connected(ctx), spec)  # What the workers could not carry out is refused now.
    keeping = kept_inputs.plan(ctx, settings, resolved.tree)
    snapshot.save(
        path,
        replace(resolved, spec=settings),
        spec,
        may_outrank=ctx.yes,
        deadlines=deadlines.to_stored(),
        keeping=keeping,
        setting_digests=needs_up.all_digests(ctx.spec),
    )
    sync.send(ctx, Snapshot(path).tree, resolved.user_files)
    return write_jobs(path, new_header(ctx), [Job(id=new_job_id())], spec, resolved.user_files.secrets)[0]


def settings_of_replacement(settings: Spec, group: Group) -> Spec:
    """The settings for a slice that takes the place of `group`."""
    if settings.any_of:
        return choices.for_replacing(settings, group)
    settings = inputs.inherit(settings, group)
    # A disk of the same name in another zone holds other data.
    return settings.replace(zones=[group.zone]) if settings.disks else settings


def _with_choices_checked(ctx: Context, resolved: UpInputs, *, needs_prices: bool) -> Spec:
    """Any entry of `any_of` may be the next slice. So each is checked, and its zones settled, at launch."""
    preparation = Preparation(ctx, Options(), resolved, None, None)
    preparation.run_preflight()
    prepared = [order for order, _ in preparation.prepared]
    if needs_prices and (unpriced := [order for order in prepared if not order.hourly_price]):
        raise budget.no_price(f"{choices.kind_of(unpriced[0])} in {unpriced[0].zone}")
    return choices.keeping_to(resolved.spec, prepared)


def _require_environment(ctx: Context, identity: str) -> None:
    installed = on_workers(ctx, observe)[1][0]["environment"]
    if not installed or installed.get("identity") != identity:
        raise BadInput(
            f"{ctx.title} does not have the environment that the config asks for, so a new slice would differ",
            hint=f"tpuvm up {ctx.name}",
        )


def snapshot_of(store: RecoveryStore) -> Snapshot:
    """That of the store's last job, which is the only one that can be unfinished."""
    return Snapshot(store.submission_path(store.submissions()[-1]))


def take_up(ctx: Context, store: RecoveryStore, job: Job) -> None:
    kept = snapshot_of(store)
    if kept.user_files() is None:
        # An earlier release stored no secrets, so they are read once more. The user agreed when the job began.
        agreed = replace(ctx.with_snapshot(kept.spec, ctx.events), yes=True)
        pinned = Pinned(kept.spec, kept.lock, kept.tree, kept.stored.repos, kept.deadlines)
        resolved = inputs.resolve(agreed, kept.spec, Options(force=True), pinned)
        store.save_secrets(kept.path.name, resolved.user_files.to_stored())
    ctx.events.notice(f"Resuming the recovery of the job {job.id}, as it was launched.")
    store.save_progress(job.id, store.progress().get(job.id, Progress()).but(paused=False))


def pack_for_controller(ctx: Context, store: RecoveryStore, job: Job, path: Path) -> None:
    """Copy the job's submission into the empty folder `path`, with what a VM could not work out by itself."""
    kept = snapshot_of(store)
    shutil.copytree(kept.path, path, symlinks=True, dirs_exist_ok=True)
    login, files = kept.spec.ssh_user or default_login(), Documents(path)
    settings = {key: value for key, value in kept.stored.settings.items() if key not in snapshot.RESOLVED}
    # The user's own key goes on each new slice too, so that `ssh` and `pull` go on working.
    metadata = orders.with_key(kept.spec.metadata, login)
    settings.update(project=ctx.cloud.project, owner=ctx.owner, ssh_user=login, metadata=metadata)
    files.write("snapshot.json", kept.stored.but(settings=settings, may_outrank=kept.stored.may_outrank or ctx.yes))
    submitted = files.require("jobs.json", Submitted)
    files.write("jobs.json", submitted.but(progress={job.id: store.progress().get(job.id, Progress())}))


def forget(store: RecoveryStore, job_id: str) -> None:
    """Drop this machine's copy of a job that a controller's VM has, since two must not recover one job."""
    for submission, submitted in store.readable_submissions().items():
        if any(job.id == job_id for job in submitted.jobs):
            shutil.rmtree(store.submission_path(submission))
            store.files.remove(f"jobs/{job_id}.json")
            store.drop_lease(submitted.queue.name)
            store.marks.clear()
