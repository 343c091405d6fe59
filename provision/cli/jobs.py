import dataclasses
import time

import click

from provision.cli.options import json_option, name_argument, next_command, with_target
from provision.cli.printing import show, show_json, show_table
from provision.jobs.detached import JobState
from provision.lifecycle import detaching
from provision.lifecycle.target import Target
from provision.words import name_duration


@click.command("jobs", epilog="Example: tpuvm jobs lab")
@name_argument
@json_option
@with_target()
def command(target: Target, as_json: bool) -> None:
    """List your detached jobs on the slice, oldest first."""
    jobs = detaching.listing(target)[1]
    if as_json:
        return show_json([{**dataclasses.asdict(job), "reason": job.cause and job.words()} for job in jobs])
    if not jobs:
        return show(f"{target.title} has no jobs of yours. `{next_command(target, 'run')} --detach -- ...` starts one.")
    show_table([("JOB", "STATE", "EXIT", "RAN FOR", "COMMAND"), *map(_row, jobs)])
    if failed := [job for job in jobs if job.state == "failed"]:
        show("".join(f"\n{job.id}: {job.words()}" for job in failed))


def _row(job: JobState) -> tuple[object, ...]:
    end = time.time() if job.state == "running" else job.ended
    line = " ".join(job.command.split())
    return (
        job.id,
        job.state,
        job.exit_code,
        end and name_duration(max(0, end - job.started)),
        line[:34] + "…" * (len(line) > 34),
    )
