import shlex
from collections import Counter

import click

from provision.cli.options import json_option, name_argument, next_command, setting, with_context
from provision.cli.output.console import dollars, say, show, show_json, show_table
from provision.context.context import Context
from provision.controller import queues
from provision.errors import BadInput, Interrupted
from provision.scheduler import service
from provision.scheduler.model import Queue, QueueStatus, State
from provision.text import count, format_list


@click.command("queue", epilog="Example: tpuvm queue sweep --wait")
@name_argument
@click.option("--wait", is_flag=True, help="Wait until the queue is done. Exit with 1 unless every job succeeded.")
@setting("--outputs", metavar="PLACE", help="Where the record is, for a queue that this machine does not have.")
@json_option
@with_context()
def command(ctx: Context, wait: bool, as_json: bool) -> int:
    """List the jobs that `submit` queued. A controller on this machine that has died is started again."""
    from provision.scheduler import default_queue

    queue = _find(ctx)
    if queue is None and (meant := default_queue.find(ctx)):
        ctx, queue = meant, _find(meant)
    if queue is None:
        if wait:
            raise BadInput(f"there is no queue {ctx.title} to wait for", hint="`tpuvm submit` makes one")
        show_json([]) if as_json else show(f"There is no queue {ctx.title}. `tpuvm submit` makes one.")
        return 0
    status = _wait(ctx, queue) if wait else queue.status()
    if as_json:
        show_json([job.to_stored() for job in status.jobs])
    else:
        _show_table(status)
    _say_remarks(status)
    if status.abandoned:
        error = service.abandoned_error(ctx, status.abandoned)
        if wait:
            raise error
        ctx.events.warning(f"{error.message[0].upper()}{error.message[1:]}; {error.hint}.")
    return int(wait and any(job.state is not State.SUCCEEDED for job in status.jobs))


def _find(ctx: Context) -> Queue | None:
    ctx.settings.is_for_queue = True
    return queues.find(ctx, always_look=True) or service.find_recorded(ctx)


def _summary(status: QueueStatus) -> str:
    states = Counter(job.state for job in status.jobs)
    return ", ".join(f"{states[state]} {state}" for state in State if states[state])


def _wait(ctx: Context, queue: Queue) -> QueueStatus:
    def report(status: QueueStatus) -> None:
        ctx.events.status("jobs", _summary(status))
        for name, activity in status.slices.items():
            ctx.events.status(name, activity)

    try:
        with ctx.events.phase("Queue"):
            status = service.wait(queue, on_status=report)
            if isinstance(queue, queues.CloudQueue):
                queue.await_deletion()
            return status
    except KeyboardInterrupt:
        hint = f"`{next_command(ctx, 'down')}` ends it"
        raise Interrupted("interrupted", left="the queue goes on", hint=hint) from None


def _show_table(status: QueueStatus) -> None:
    rows: list[list[object]] = [["ID", "STATE", "EXIT", "ATTEMPTS", "SLICE", "VARIABLES", "COMMAND"]]
    for job in status.jobs:
        variables = " ".join(f"{name}={shlex.quote(value)}" for name, value in job.variables.items())
        texts = [text.replace("\n", "\\n") or None for text in (variables, job.command)]
        rows.append([job.id, job.state, job.exit_code, job.attempts, job.slice, *texts])
    show_table(rows)


def _say_remarks(status: QueueStatus) -> None:
    spent = f" About {dollars(status.spent)} so far" if status.spent or status.budget else ""
    budget = f", of a budget of {dollars(status.budget)}" if status.budget else ""
    say(f"{count(len(status.jobs), 'job')}: {_summary(status)}.{spent}{budget}{'.' if spent else ''}")
    for name, activity in status.slices.items():
        say(f"{name} is {activity}.")
    by_reason: dict[str, list[str]] = {}
    for job in status.jobs:
        if job.reason:
            by_reason.setdefault(job.reason, []).append(job.id)
    for reason, ids in by_reason.items():
        say(f"{format_list(ids)}: {reason}")
