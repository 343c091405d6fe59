import click

from provision.cli.options import name_and_job, setting, with_context
from provision.cli.output import job_result
from provision.context.context import Context
from provision.execution.attached import Output
from provision.execution.ids import AttemptId
from provision.job_service import logs, names
from provision.job_service.listing import Entry
from provision.job_service.places import Places
from provision.job_system.model import JobState


@click.command("logs", epilog="Example: tpuvm logs lab -f --worker 0")
@name_and_job
@click.option("-f", "--follow", is_flag=True, help="Go on until the job ends, through any preemption.")
@click.option("--worker", default="all", metavar="W", help="Whose log. Default: all.")
@setting("--outputs", metavar="PLACE", help="Read the record there, and ask neither the slice nor a controller.")
@with_context()
def command(ctx: Context, job_id: str | None, follow: bool, worker: str) -> None:
    """Print a job's output from its start, attempt after attempt.

    JOB is an id that `jobs --all-users` lists, or the end of one; by default, your latest job. JOB-r2 is one attempt.
    """
    ctx = names.meant(ctx, job_id)
    display = job_result.Display("all", as_json=False)

    def new_output(entry: Entry, attempt: AttemptId) -> Output:
        if entry.job.attempts > 1:
            ctx.events.notice(f"The log of {attempt}:")
        return display.begin(max(entry.attempt.workers) + 1 if entry.attempt else None)

    entry = logs.send(Places(ctx), job_id, new_output, workers=worker, follow=follow)
    job = entry.job
    if job.state in (JobState.FAILED, JobState.CANCELLED):
        ctx.events.notice(f"The job {job.id} ended{'' if job.attempts else ' before it had started'}: {job.reason}")
    if job.state is JobState.FAILED:
        job_result.say_likely_causes(ctx, display, entry.attempt.worker if entry.attempt else None)
