"""Tell the user about a job that this machine is to recover, which neither Google nor the workers know of."""

from provision.context.context import Context
from provision.errors import SliceLost
from provision.jobcontrol.store import JobStore


def warn_if_unwatched(ctx: Context) -> None:
    store = JobStore.of_slice(ctx.name)
    pending = store.pending()
    if pending and not store.is_watched():
        ctx.events.warning(f"Nothing is watching the job {pending.job}, so it is not recovered. {_ways_on(ctx)}.")


def say_if_recovering(ctx: Context) -> None:
    """For a slice on which the job's current attempt has not started."""
    store = JobStore.of_slice(ctx.name)
    pending = store.pending()
    if pending and store.is_watched():
        ctx.events.notice(f"{_watcher(ctx)} is bringing the job {pending.job} back.")
    else:
        warn_if_unwatched(ctx)


def add_to_error(ctx: Context, error: SliceLost) -> None:
    """The usual advice, `up`, would make a billed slice without the job, or get in the watcher's way."""
    store = JobStore.of_slice(ctx.name)
    pending = store.pending()
    if pending is None:
        return
    if store.is_watched():
        state = f"{_watcher(ctx)} is trying to bring the job {pending.job} back, on a new slice"
        error.hint = f"`tpuvm cancel {ctx.name}` ends that"
        if not ctx.cloud_config.controller_address:
            error.hint += f"; a watcher in the background tells its progress in {store.watcher_log}"
    else:
        state = f"the job {pending.job} is kept, but nothing is watching it"
        error.hint = _ways_on(ctx)
    error.left = f"{error.left}; {state}" if error.left else state


def _watcher(ctx: Context) -> str:
    return "tpuvm's controller" if ctx.cloud_config.controller_address else "`run --recover` on this machine"


def _ways_on(ctx: Context) -> str:
    return f"`tpuvm run {ctx.name} --recover` takes it up, and `tpuvm cancel {ctx.name}` ends it"
