import click

from provision.cli import queued_jobs
from provision.cli.controller_options import on_recovering_controller
from provision.cli.options import name_and_job, setting, with_context
from provision.cli.output import job_result
from provision.context.context import Context
from provision.jobcontrol import history


@click.command("logs", epilog="Example: tpuvm logs lab -f --worker 0")
@name_and_job
@click.option("-f", "--follow", is_flag=True, help="Go on until the job ends.")
@click.option("--worker", default="all", metavar="W", help="Whose log. Default: all.")
@setting("--outputs", metavar="PLACE", help="Read the record there, and do not ask the slice.")
@with_context()
@on_recovering_controller
def command(ctx: Context, job_id: str | None, follow: bool, worker: str) -> None:
    """Print a detached job's output, from its start. JOB is an id or the end of one; by default, the latest.

    The id that `run --recover` printed gives every attempt that the slice or `outputs` still has.
    JOB may also be an id that `submit` printed.
    """
    ctx = queued_jobs.with_outputs_of_job(ctx, job_id)
    if "outputs" in ctx.settings.flags:
        if queued_jobs.explain_unstarted(ctx, job_id):
            return
    elif queued_jobs.show_log(ctx, job_id, workers=worker, follow=follow):
        return
    if not (ctx.named or ctx.binding or ctx.settings.config):
        from provision.scheduler import default_queue

        ctx = default_queue.find(ctx, job_id) or ctx
    entries = history.select(ctx, job_id)
    display = job_result.Display("all", as_json=False)
    for entry in entries:
        if len(entries) > 1:
            ctx.events.notice(f"The log of {entry.attempt.id}:")
        is_last = entry is entries[-1]
        shown = history.logs(ctx, entry, display.begin, workers=worker, follow=follow and is_last)
        job_result.explain_detached(ctx, shown, display)
