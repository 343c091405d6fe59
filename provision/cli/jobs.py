import dataclasses
import time
from collections.abc import Iterator

import click

from provision.cli.controller_options import on_recovering_controller
from provision.cli.options import json_option, name_argument, next_command, setting, with_context
from provision.cli.output import recovery_notes
from provision.cli.output.console import show, show_json, show_table
from provision.context.context import Context
from provision.execution.attempt import Attempt, JobState
from provision.jobcontrol import history
from provision.jobcontrol.store import JobStore
from provision.text import format_command, format_duration, format_workers


@click.command("jobs", epilog="Example: tpuvm jobs lab")
@name_argument
@click.option("--all-users", is_flag=True, help="Your colleagues' jobs too.")
@setting("--outputs", metavar="PLACE", help="Read the record there, and do not ask the slice.")
@json_option
@with_context()
@on_recovering_controller
def command(ctx: Context, all_users: bool, as_json: bool) -> None:
    """List your detached jobs, oldest first, with any --then that is still to happen.

    When the slice is gone, this reads the record in `outputs`, which has the jobs of every slice of the name.
    """
    entries = history.listing(ctx, all_users=all_users, with_earlier=False)
    pending = JobStore.of_slice(ctx.name).pending()
    current = next((one.attempt for one in entries if one.attempt.attempt_id == pending and one.is_on_workers), None)
    if current is None:
        recovery_notes.say_if_recovering(ctx)
    elif current.state is not JobState.SUCCEEDED:
        recovery_notes.warn_if_unwatched(ctx)
    if as_json:
        return show_json([_as_data(entry) for entry in entries])
    if pending and not entries:
        return show(f"{ctx.title} has no job of yours yet.")
    if not entries:
        whose = "" if all_users else " of yours"
        return show(f"{ctx.title} has no jobs{whose}. `{next_command(ctx, 'run')} --detach -- ...` starts one.")
    rows = [("JOB", "STATE", "EXIT", "RAN FOR", "COMMAND"), *(_row(entry.attempt) for entry in entries)]
    if all_users:
        owners = ["OWNER", *(entry.owner or ("you" if entry.is_on_workers else None) for entry in entries)]
        rows = [(row[0], owner, *row[1:]) for row, owner in zip(rows, owners, strict=True)]
    show_table(rows)
    if notes := [f"\n{one.attempt.id}: {note}" for one in entries for note in _notes(ctx, one.attempt)]:
        show("".join(notes))


def _as_data(entry: history.Entry) -> dict[str, object]:
    attempt, about = entry.attempt, entry.about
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
        "own": entry.is_own,
        "owner": entry.owner,
        "slice": about and about.slice,
        "variables": about and about.variables,
        "commit": about and about.commit,
        "dirty": about and about.dirty,
        "lock": about and about.lock,
        "cost": entry.cost(time.time()),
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
    return attempt.id, attempt.state, attempt.exit_code, ran_for, format_command(attempt.command)
