import click

from provision.cli.options import name_and_job, with_context
from provision.cli.output import job_result
from provision.context.context import Context
from provision.jobcontrol import service


@click.command("logs", epilog="Example: tpuvm logs lab -f --worker 0")
@name_and_job
@click.option("-f", "--follow", is_flag=True, help="Go on until the job ends.")
@click.option("--worker", default="all", metavar="W", help="Whose log. Default: all.")
@with_context()
def command(ctx: Context, job_id: str | None, follow: bool, worker: str) -> None:
    """Print a detached job's output, from its start. JOB is an id or the end of one; by default, the latest.

    The id that `run --recover` printed gives every attempt that the slice still has.
    """
    attempts = service.status(ctx, service.JobStore.of_slice(ctx.name), job_id).attempts
    display = job_result.Display("all", as_json=False)
    for attempt in attempts:
        if len(attempts) > 1:
            ctx.events.notice(f"The log of {attempt.id}:")
        is_last = attempt is attempts[-1]
        shown = service.logs(ctx, attempt, display.begin, workers=worker, follow=follow and is_last)
        job_result.explain_detached(ctx, shown, display)
