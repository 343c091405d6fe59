import dataclasses
import time
from collections.abc import Iterator

import click

from provision.cli.options import json_option, name_argument, next_command, with_target
from provision.cli.output.console import show, show_json, show_table
from provision.context.target import Target
from provision.execution.detached import JobState
from provision.jobs import detached
from provision.text import format_duration, format_workers


@click.command("jobs", epilog="Example: tpuvm jobs lab")
@name_argument
@json_option
@with_target()
def command(target: Target, as_json: bool) -> None:
    """List your detached jobs on the slice, oldest first, with any --then that is still to happen."""
    jobs = detached.listing(target)[1]
    if as_json:
        return show_json([{**dataclasses.asdict(job), "reason": job.cause and job.words()} for job in jobs])
    if not jobs:
        return show(f"{target.title} has no jobs of yours. `{next_command(target, 'run')} --detach -- ...` starts one.")
    show_table([("JOB", "STATE", "EXIT", "RAN FOR", "COMMAND"), *map(_row, jobs)])
    if notes := [f"\n{job.id}: {note}" for job in jobs for note in _notes(target, job)]:
        show("".join(notes))


def _notes(target: Target, job: JobState) -> Iterator[str]:
    if job.state == "failed":
        yield job.words()
    if job.unsaved_logs:
        why = next(iter(job.unsaved_logs.values()))
        yield f"the log of {format_workers(job.unsaved_logs)} could not be copied to `outputs`: {why}"
    if job.silent_for:
        yield (
            f"it has printed nothing for {format_duration(job.silent_for)}. --hang-timeout leaves it running while its "
            "chips seem active, as they may when stuck in a collective"
        )
    if job.then and job.then.can_be_withdrawn:
        ending = ", and ends the job" if job.state == "running" else ""
        yield f"{job.then.describe()}. `tpuvm cancel {target.name} {job.id}` withdraws that{ending}."
    elif job.then and job.then.state in ("acting", "dropped"):
        yield f"{job.then.describe()}."


def _row(job: JobState) -> tuple[object, ...]:
    end = time.time() if job.state == "running" else job.ended
    line = " ".join(job.command.split())
    return (
        job.id,
        job.state,
        job.exit_code,
        end and format_duration(max(0, end - job.started)),
        line[:34] + "…" * (len(line) > 34),
    )
