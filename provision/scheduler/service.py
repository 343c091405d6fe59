"""All that the command line and the Python API call to submit, list, follow and cancel queued jobs."""

import contextlib
import functools
import shlex
import time
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

from provision.context.context import Context
from provision.errors import BadInput, Interrupted, TpuvmError, shown
from provision.execution.attached import Output
from provision.execution.ids import AttemptId, JobId
from provision.polling import polls
from provision.scheduler.folder import QueueFolder, jobs_of
from provision.scheduler.local import LocalQueue, start_in_background
from provision.scheduler.model import Queue, QueuedJob, QueueStatus, Request
from provision.state import home
from provision.state.scratch import scratch_folder
from provision.text import count

if TYPE_CHECKING:
    from provision.scheduler.submission import Submission

_CANCEL_SECONDS = 120
_IDS_FILE = "ids-elsewhere"


def _queue_here(ctx: Context) -> LocalQueue:
    folder = QueueFolder.of_name(ctx.name)
    return LocalQueue(folder, functools.partial(start_in_background, folder, ctx.cloud_config), ctx.events)


def find(ctx: Context) -> Queue | None:
    """The name's queue, if it has one in this cloud and project."""
    ctx.check_name()
    here = _queue_here(ctx)
    if not here.folder.exists():
        return None
    try:
        header = here.folder.header()
    except TpuvmError:
        return here  # `down` can still end a queue whose files are damaged, and other commands report them.
    project = ctx.settings.flags.get("project") or header.project
    return here if (header.local, header.project) == (ctx.local, project.lower()) else None


def find_recorded(ctx: Context) -> Queue | None:
    """What `outputs` has of the name's queues, for when this machine has no way to a controller."""
    from provision.scheduler.recorded import RecordedQueue

    return RecordedQueue.find(ctx)


def remember_ids(name: str, jobs: list[QueuedJob]) -> None:
    """For jobs whose queue is elsewhere, so that their ids are enough here too."""
    with open(home.folder("queues", name) / _IDS_FILE, "a") as file:
        file.writelines(f"{job.id}\n" for job in jobs)


def name_of_job(wanted: str) -> str | None:
    """The one queue that has this job, among those that this machine submitted to."""
    typed = AttemptId.parse(wanted).job
    names = set()
    for path in home.path("queues").glob("[a-z]*/submissions/[0-9]*"):
        with contextlib.suppress(TpuvmError, OSError):
            if typed and any(job.id.endswith(typed) for job in jobs_of(path)):
                names.add(path.parent.parent.name)
    for path in home.path("queues").glob(f"[a-z]*/{_IDS_FILE}"):
        if typed and any(job_id.endswith(typed) for job_id in path.read_text().split()):
            names.add(path.parent.name)
    return names.pop() if len(names) == 1 else None


def _add_here(ctx: Context, prepared: "Submission") -> None:
    queue = _queue_here(ctx)
    try:
        queue.add(prepared.path)
        tell_of_others(ctx, queue.folder.status(), prepared.jobs)
    except KeyboardInterrupt:
        if any(jobs_of(path) == prepared.jobs for path in queue.folder.submissions()):
            raise interrupted_error(ctx, "the jobs were queued all the same, and their slices will be billed") from None
        raise Interrupted("interrupted", left="nothing was queued") from None


def tell_of_others(ctx: Context, status: QueueStatus, added: list[QueuedJob]) -> None:
    """Someone who submits again, not knowing that the first time worked, would otherwise pay twice unawares."""
    own = {job.id for job in added}
    if others := sum(not job.state.is_over for job in status.jobs if job.id not in own):
        ctx.events.notice(
            f"The queue had {count(others, 'unfinished job')} already, and runs on up to "
            f"{count(status.parallel, 'slice')}."
        )


def interrupted_error(ctx: Context, left: str) -> Interrupted:
    """For a `submit` that is cut short before it has printed the ids of jobs that will run."""
    hint = f"`tpuvm queue {ctx.typed}` lists the queue's jobs, and `tpuvm down {ctx.typed}` ends them all"
    return Interrupted("interrupted", left=left, hint=hint)


def submit(
    ctx: Context,
    request: Request,
    hand_over: Callable[[Context, "Submission"], None] | None = None,
    *,
    joins_elsewhere: bool = False,
) -> list[QueuedJob]:
    """Add the jobs to the name's queue, which is made if need be, and return at once.

    `hand_over` takes them to a controller elsewhere, which exists already if `joins_elsewhere`.
    """
    from provision.scheduler import submission

    with scratch_folder() as scratch:
        path = scratch / "submission"
        path.mkdir(mode=0o700)
        prepared = submission.prepare(ctx, request, path, joins_elsewhere=joins_elsewhere)
        ctx.bind_queue(prepared.zones[0])
        (hand_over or _add_here)(ctx, prepared)
    return prepared.jobs


def select(jobs: list[QueuedJob], wanted: str) -> QueuedJob | None:
    """`wanted` is the id of a job or of one of its attempts, or the end of either."""
    typed = AttemptId.parse(wanted).job
    matching = [job for job in jobs if typed and job.id.endswith(typed)]
    if len(matching) > 1:
        raise BadInput(f"the queue has more than one job {shown(wanted)}", hint="`tpuvm queue` lists their ids")
    return matching[0] if matching else None


def wait(
    queue: Queue,
    ids: Collection[str] | None = None,
    *,
    seconds: float = float("inf"),
    on_status: Callable[[QueueStatus], None] = lambda status: None,
) -> QueueStatus:
    """Wait until these jobs are over or, with no ids, until the whole queue is and its slices are gone.

    It returns after `seconds` in any case, and does not wait for abandoned jobs, so the caller looks at the states.
    """
    for _ in polls(seconds, first=0.2, longest=2):
        status = queue.status()
        on_status(status)
        pending = {job.id for job in status.jobs if not job.state.is_over} - status.abandoned
        if not (pending or status.slices) if ids is None else pending.isdisjoint(ids):
            break
    return status


def abandoned_error(ctx: Context, ids: Collection[str]) -> TpuvmError:
    place = f" --outputs {shlex.quote(ctx.spec.outputs or '')}" if "outputs" in ctx.settings.flags else ""
    return TpuvmError(
        f"the controller of the queue {ctx.title} is gone, with {count(len(ids), 'job')} unfinished",
        left="jobs that are running go on, and no other is started",
        hint=f"`tpuvm down {ctx.typed}{place}` ends the queue and closes its record; "
        "if its controller was on another machine, `tpuvm queue` there starts it again",
    )


def cancel(queue: Queue, ids: list[str]) -> list[QueuedJob]:
    """Returns the jobs as they stand once they are over. One that could not be reached in time is still running."""
    queue.cancel(ids)
    wanted = set(ids)
    return [job for job in wait(queue, wanted, seconds=_CANCEL_SECONDS).jobs if job.id in wanted]


def logs(
    queue: Queue, job: QueuedJob, new_output: Callable[[str], Output], *, follow: bool, only: int | None = None
) -> QueuedJob:
    """Pass on the output of every attempt, oldest first, and return the job as it then stands.

    `new_output` is called with the id of each attempt that has printed something. `only` is the number of one attempt.
    """
    output_of = functools.cache(new_output)
    number = only or 0
    offsets: dict[int, int] = {}
    while True:
        attempt_id = str(AttemptId(JobId(job.id), number))
        # The job was looked at before this reading, so nothing that it printed before its end is missed.
        while chunks := queue.read_log(attempt_id, offsets):
            for chunk in chunks:
                output_of(attempt_id)(chunk.worker, "stdout", chunk.content)
                offsets[chunk.worker] = chunk.end
        is_latest = number + 1 >= job.attempts
        if is_latest and follow and not job.state.is_over:
            time.sleep(0.5)
            job = next((one for one in queue.status().jobs if one.id == job.id), job)
            continue
        for worker in offsets:
            output_of(attempt_id)(worker, "stdout", b"")
        if is_latest or only is not None:
            return job
        number, offsets = number + 1, {}
