import click

from provision.cli.options import name_and_job, with_target
from provision.cli.output import job_result
from provision.context.target import Target
from provision.execution.detached import JobState
from provision.execution.logs import LogReader
from provision.jobs import detached
from provision.ssh.fleet import Fleet


@click.command("logs", epilog="Example: tpuvm logs lab -f --worker 0")
@name_and_job
@click.option("-f", "--follow", is_flag=True, help="Go on until the job ends.")
@click.option("--worker", default="all", metavar="W", help="Whose log. Default: all.")
@with_target()
def command(target: Target, job_id: str | None, follow: bool, worker: str) -> None:
    """Print a detached job's output, from its start. JOB is an id or the end of one; by default, the latest.

    The id that `run --recover` printed gives every attempt that the slice still has.
    """
    fleet, jobs = detached.listing(target)
    attempts = detached.attempts(target, jobs, job_id)
    for job in attempts:
        if len(attempts) > 1:
            target.events.notice(f"The log of {job.id}:")
        _show_log(target, fleet, job, worker, follow=follow and job is attempts[-1])


def _show_log(target: Target, fleet: Fleet, job: JobState, worker: str, follow: bool) -> None:
    display = job_result.Display("all", len(fleet.indexes), as_json=False)
    reader = LogReader(job.id, detached.chosen_workers(fleet, job, worker), display, target.events)
    if follow:
        detached.follow(target, fleet, reader)
        job = reader.outcome()
    else:
        detached.read_once(target, fleet, reader)
    if job.cause:
        job_result.explain_detached(target, job, display)
