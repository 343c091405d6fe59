import click

from provision.cli import endings
from provision.cli.options import name_and_job, with_target
from provision.jobs.detached import JobState
from provision.jobs.following import LogReader
from provision.lifecycle import detaching
from provision.lifecycle.target import Target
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
    fleet, jobs = detaching.listing(target)
    attempts = detaching.attempts(target, jobs, job_id)
    for job in attempts:
        if len(attempts) > 1:
            target.events.notice(f"The log of {job.id}:")
        _show_log(target, fleet, job, worker, follow=follow and job is attempts[-1])


def _show_log(target: Target, fleet: Fleet, job: JobState, worker: str, follow: bool) -> None:
    display = endings.Display("all", len(fleet.indexes), as_json=False)
    reader = LogReader(job.id, detaching.chosen_workers(fleet, job, worker), display, target.events)
    if follow:
        detaching.follow(target, fleet, reader)
        job = reader.outcome()
    else:
        detaching.read_once(target, fleet, reader)
    if job.cause:
        endings.explain_detached(target, job, display)
