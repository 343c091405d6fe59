import click

from provision.cli import endings
from provision.cli.options import name_and_job, with_target
from provision.jobs.following import LogReader
from provision.lifecycle import detaching
from provision.lifecycle.target import Target


@click.command("logs", epilog="Example: tpuvm logs lab -f --worker 0")
@name_and_job
@click.option("-f", "--follow", is_flag=True, help="Go on until the job ends.")
@click.option("--worker", default="all", metavar="W", help="Whose log. Default: all.")
@with_target()
def command(target: Target, job_id: str | None, follow: bool, worker: str) -> None:
    """Print a detached job's output, from its start. JOB is an id or the end of one; by default, the latest."""
    fleet, jobs = detaching.listing(target)
    job, display = detaching.choose(target, jobs, job_id), endings.Display("all", len(fleet.indexes), as_json=False)
    reader = LogReader(job.id, detaching.chosen_workers(fleet, job, worker), display, target.events)
    if follow:
        detaching.follow(target, fleet, reader)
    else:
        detaching.read_once(target, fleet, reader)
    if (job := reader.outcome() if follow else job).cause:
        endings.explain_detached(target, job, display)
