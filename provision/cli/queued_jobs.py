"""What `logs` and `cancel` do with the ids that `submit` printed."""

import contextlib
import dataclasses
import os

from provision.cli.output.console import say
from provision.cli.output.job_output import Streamer
from provision.context.context import Context
from provision.controller import queues
from provision.errors import BadInput, TpuvmError
from provision.execution.attached import Output
from provision.execution.ids import AttemptId, JobId
from provision.scheduler import service
from provision.scheduler.model import Queue, QueuedJob, State
from provision.spec.arguments import parse_workers
from provision.text import count, format_list

_MOST_WORKERS = 4096


def with_outputs_of_job(ctx: Context, wanted: str | None) -> Context:
    """`up` and `submit` remember their own --outputs for one name, so the job's id decides which is meant."""
    if not (wanted and ctx.binding and ctx.binding.queue_flags.get("outputs")):
        return ctx
    from provision.record.place import open_place
    from provision.scheduler.recorded import RecordedQueue

    for_queue = dataclasses.replace(ctx, settings=dataclasses.replace(ctx.settings, is_for_queue=True))
    with contextlib.suppress(TpuvmError):  # A job on the slice needs neither the config nor that record.
        place = open_place(for_queue) if for_queue.spec.outputs != ctx.spec.outputs else None
        if place and service.select(RecordedQueue(for_queue, place).status().jobs, wanted):
            return for_queue
    return ctx


def show_log(ctx: Context, wanted: str | None, *, workers: str, follow: bool) -> bool:
    """False if no queued job is meant. With no id, a slice that `up` made comes before the queue."""
    queue = queues.find(ctx)
    if queue is None:
        return explain_unstarted(ctx, wanted)
    if wanted is None and ctx.known_route():
        return False
    jobs = queue.status().jobs
    latest = [job for job in jobs if job.attempts][-1:] or jobs[:1]
    job = service.select(jobs, wanted) if wanted else next(iter(latest), None)
    if job is None:
        return False
    if wanted and job.outputs and job.exit_code is not None and _is_only_in_record(ctx, queue, job):
        return False
    shown = parse_workers(workers, _MOST_WORKERS)
    if job.state is State.QUEUED:
        ctx.events.notice(f"The job {job.id} is queued" + ("." if follow else "; -f waits for it."))
    has_several = job.attempts > 1

    def new_output(attempt_id: str) -> Output:
        if has_several or attempt_id != job.id:
            ctx.events.notice(f"The log of {attempt_id}:")
        return Streamer(shown, 0)

    number = AttemptId.parse(wanted).number if wanted else 0
    if number >= max(1, job.attempts):
        raise BadInput(f"the job {job.id} has had {count(job.attempts, 'attempt')}, and none that ends in -r{number}")
    ended = service.logs(queue, job, new_output, follow=follow, only=number or None)
    if ended.state in (State.FAILED, State.CANCELLED):
        say(f"the job {job.id} ended: {ended.reason}", "Error:", "red")
    return True


def _find_in_record(ctx: Context, wanted: str | None) -> tuple[Queue, QueuedJob] | None:
    """A name whose slice this machine uses is spared the look, and the caller's next step reports a bad `outputs`."""
    if not wanted or ctx.known_route():
        return None
    with contextlib.suppress(TpuvmError):
        if (queue := service.find_recorded(ctx)) and (job := service.select(queue.status().jobs, wanted)):
            return queue, job
    return None


def explain_unstarted(ctx: Context, wanted: str | None) -> bool:
    """Whether a queue's record has the job with no attempt. A search of the attempts would deny that it exists."""
    found = _find_in_record(ctx, wanted)
    if found is None or found[1].attempts:
        return False
    job = found[1]
    if job.state.is_over:
        say(f"the job {job.id} ended before it had started: {job.reason}", "Error:", "red")
    else:
        ctx.events.notice(f"The job {job.id} is queued.")
    return True


def _is_only_in_record(ctx: Context, queue: Queue, job: QueuedJob) -> bool:
    """A controller drops old logs that `outputs` has too."""
    if queue.read_log(str(AttemptId(JobId(job.id), job.attempts - 1)), {}):
        return False
    outputs = ctx.spec.outputs or ""
    return outputs.startswith("gs://") or os.path.isdir(outputs)


def cancel(ctx: Context, wanted: str | None, *, everything: bool) -> list[str] | None:
    """The ids that were cancelled, or None if no queued job is meant."""
    queue = queues.find(ctx, to_change=True)
    if queue is None and (found := _find_in_record(ctx, wanted)):
        queue = found[0]  # It has nothing to cancel, or says where its controller is.
    if queue is None or not (wanted or everything or not ctx.known_route()):
        return None
    jobs = queue.status().jobs
    if wanted:
        job = service.select(jobs, wanted)
        if job is None:
            return None
        jobs = [job]
    ids = [job.id for job in jobs if not job.state.is_over]
    if len(ids) > 1 and not everything:
        raise BadInput(f"{len(ids)} jobs are queued or running: {format_list(ids)}", hint="name one, or add --all")
    ended = service.cancel(queue, ids) if ids else []
    if running := [job.id for job in ended if not job.state.is_over]:
        raise TpuvmError(
            f"the queue's controller has yet to end {format_list(running)}",
            left="it keeps trying",
            hint=f"`tpuvm queue {ctx.name}` shows when it has",
        )
    return [job.id for job in ended if job.state is State.CANCELLED]
