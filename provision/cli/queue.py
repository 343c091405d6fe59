from collections import Counter

import click

from provision.cli.options import json_option, name_argument, next_command, setting, with_context
from provision.cli.output import job_table
from provision.cli.output.console import dollars, say, show_json, show_text
from provision.context.context import Context
from provision.errors import BadInput, Interrupted
from provision.job_service import names
from provision.job_service.places import Places, for_queue
from provision.job_service.waiting import Queue, abandoned_error, refuse_if_elsewhere
from provision.job_system.model import JobState, QueueStatus
from provision.text import count


@click.command("queue", epilog="Example: tpuvm queue sweep --wait")
@name_argument
@click.option("--wait", is_flag=True, help="Wait until the queue is done. Exit with 1 unless every job succeeded.")
@setting("--outputs", metavar="PLACE", help="Where the record is, for a queue that this machine does not have.")
@json_option
@with_context()
def command(ctx: Context, wait: bool, as_json: bool) -> int:
    """List the jobs that `submit` queued, with the queue's slices and spending.

    A controller on this machine that has died is started again.
    """
    ctx = names.meant(ctx)
    queue = Queue(ctx)
    if not queue.exists():
        refuse_if_elsewhere(ctx)
        hint = f"`tpuvm submit` makes one. {Places(for_queue(ctx)).hint_at_colleagues()}"
        if wait:
            raise BadInput(f"there is no queue {ctx.title} of yours to wait for", hint=hint)
        show_json([]) if as_json else show_text(f"There is no queue {ctx.title} of yours. {hint}.")
        return 0
    status = _wait(ctx, queue) if wait else queue.status()
    if queue.is_only_recorded and not status.is_over:
        ctx.events.notice("This machine has no controller for the queue, so this is its latest record in `outputs`.")
    if as_json:
        show_json([job_table.as_data(job) for job in status.jobs])
    else:
        job_table.show_jobs(status.jobs)
    _say_remarks(status)
    for problem in status.problems:
        ctx.events.warning(problem)
    if not as_json and (failed := [job for job in status.jobs if job.state is JobState.FAILED]):
        logs, retry = next_command(ctx, "logs"), next_command(ctx, "retry")
        say(f"`{logs} {failed[0].id}` prints a log, and `{retry} --failed` reruns the failed jobs", "Next:", "cyan")
    if status.abandoned:
        error = abandoned_error(ctx, status.abandoned)
        if wait:
            raise error
        ctx.events.warning(f"{error.message[0].upper()}{error.message[1:]}; {error.hint}.")
    return int(wait and any(job.state is not JobState.SUCCEEDED for job in status.jobs))


def _summary(status: QueueStatus) -> str:
    states = Counter(job.state for job in status.jobs)
    return ", ".join(f"{states[state]} {state}" for state in JobState if states[state])


def _wait(ctx: Context, queue: Queue) -> QueueStatus:
    def report(status: QueueStatus) -> None:
        ctx.events.status("jobs", _summary(status))
        for name, activity in status.slices.items():
            ctx.events.status(name, activity)
        for problem in set(status.problems) - told:
            ctx.events.warning(problem)
        told.update(status.problems)

    told: set[str] = set()
    try:
        with ctx.events.phase("Queue"):
            return queue.wait(report)
    except KeyboardInterrupt:
        hint = f"`{next_command(ctx, 'down')}` ends it"
        raise Interrupted("interrupted", left="the queue goes on", hint=hint) from None


def _describe_spending(status: QueueStatus) -> str:
    total = status.spent + status.spent_before
    if status.budget is None:
        return f" About {dollars(total)} so far." if total else ""
    if round(status.spent_before, 2):
        counted = f"{dollars(status.spent)} counts towards the budget of {dollars(status.budget)}"
        return f" About {dollars(total)} so far; {counted}."
    return f" About {dollars(total)} so far, of a budget of {dollars(status.budget)}."


def _say_remarks(status: QueueStatus) -> None:
    say(f"{count(len(status.jobs), 'job')}: {_summary(status)}.{_describe_spending(status)}")
    for name, activity in status.slices.items():
        say(f"{name} is {activity}.")
    for sick in status.sick_slices:
        say(f"{sick.name} was found sick: {sick.reason}")
    for text in job_table.grouped_remarks([(job.id, one) for job in status.jobs for one in job_table.remarks_on(job)]):
        say(text)
