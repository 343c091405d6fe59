import dataclasses
import time
from collections.abc import Iterator

import click

from provision.cli.options import json_option, name_argument, next_command, with_context
from provision.cli.output import recovery_notes
from provision.cli.output.console import show, show_json, show_table
from provision.context.context import Context
from provision.execution.attempt import Attempt, JobState
from provision.jobcontrol import service
from provision.text import format_duration, format_workers

_COMMAND_WIDTH = 34


@click.command("jobs", epilog="Example: tpuvm jobs lab")
@name_argument
@json_option
@with_context()
def command(ctx: Context, as_json: bool) -> None:
    """List your detached jobs on the slice, oldest first, with any --then that is still to happen."""
    store = service.JobStore.of_slice(ctx.name)
    jobs = service.list_jobs(ctx, store)
    attempts = sorted((attempt for job in jobs for attempt in job.attempts), key=lambda one: (one.started, one.id))
    pending = store.pending()
    current = next((attempt for attempt in attempts if attempt.attempt_id == pending), None)
    if current is None:
        recovery_notes.say_if_recovering(ctx)
    elif current.state is not JobState.SUCCEEDED:
        recovery_notes.warn_if_unwatched(ctx)
    if as_json:
        return show_json([_as_data(attempt) for attempt in attempts])
    if pending and not jobs:
        return show(f"{ctx.title} has no job of yours yet.")
    if not jobs:
        return show(f"{ctx.title} has no jobs of yours. `{next_command(ctx, 'run')} --detach -- ...` starts one.")
    show_table([("JOB", "STATE", "EXIT", "RAN FOR", "COMMAND"), *map(_row, attempts)])
    if notes := [f"\n{attempt.id}: {note}" for attempt in attempts for note in _notes(ctx, attempt)]:
        show("".join(notes))


def _as_data(attempt: Attempt) -> dict[str, object]:
    return {
        "id": attempt.id,
        "state": attempt.state,
        "exit_code": attempt.exit_code,
        "command": attempt.command,
        "workers": attempt.workers,
        "started": attempt.started,
        "ended": attempt.ended,
        "cause": attempt.exit_reason,
        "worker": attempt.worker,
        "exit_codes": attempt.exit_codes,
        "then": dataclasses.asdict(attempt.then) if attempt.then else None,
        "unsaved_logs": attempt.unsaved_logs,
        "silent_for": attempt.silent_for,
        "reason": attempt.describe() if attempt.exit_reason else None,
    }


def _notes(ctx: Context, attempt: Attempt) -> Iterator[str]:
    if attempt.state is JobState.FAILED:
        yield attempt.describe()
    if attempt.unsaved_logs:
        why = next(iter(attempt.unsaved_logs.values()))
        yield f"the log of {format_workers(attempt.unsaved_logs)} could not be copied to `outputs`: {why}"
    if attempt.silent_for:
        yield (
            f"it has printed nothing for {format_duration(attempt.silent_for)}. --hang-timeout leaves it running "
            "while its chips seem active, as they may when stuck in a collective"
        )
    if attempt.then and attempt.then.can_be_withdrawn:
        ending = ", and ends the job" if attempt.is_running else ""
        yield f"{attempt.then.describe()}. `tpuvm cancel {ctx.name} {attempt.id}` withdraws that{ending}."
    elif attempt.then and attempt.then.state in ("acting", "dropped"):
        yield f"{attempt.then.describe()}."


def _row(attempt: Attempt) -> tuple[object, ...]:
    end = time.time() if attempt.is_running else attempt.ended
    ran_for = format_duration(max(0, end - attempt.started)) if end else None
    command = " ".join(attempt.command.split())
    if len(command) > _COMMAND_WIDTH:
        command = command[:_COMMAND_WIDTH] + "…"
    return attempt.id, attempt.state, attempt.exit_code, ran_for, command
