"""A queue as its record in `outputs` shows it. It can be listed, and no more."""

from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from provision.context.context import Context
from provision.errors import BadInput
from provision.record import queues
from provision.record.place import Place, open_place, owner_of
from provision.scheduler.model import LogChunk, QueuedJob, QueueStatus, State


class RecordedQueue:
    def __init__(self, ctx: Context, place: Place) -> None:
        self._ctx, self._place, self._owner = ctx, place, owner_of(ctx)

    @classmethod
    def find(cls, ctx: Context) -> "RecordedQueue | None":
        place = open_place(ctx)
        queue = cls(ctx, place) if place else None
        status = queue.status() if queue else None
        if not (status and status.jobs):
            return None
        if not status.is_over:
            ctx.events.notice(
                "This machine has no controller for the queue, so this is its latest record in `outputs`."
            )
        return queue

    def status(self) -> QueueStatus:
        rows = queues.read(self._place, self._ctx.name, self._owner, self._ctx.events)
        jobs = [QueuedJob.from_stored(row) for row in rows if row["state"] in list(State)]
        return QueueStatus(self._ctx.name, [replace(job, command=job.command or "") for job in jobs])

    def read_log(self, attempt_id: str, offsets: dict[int, int]) -> list[LogChunk]:
        return []

    def add(self, submission: Path) -> None:
        self._refuse()

    def cancel(self, ids: list[str]) -> None:
        self._refuse()

    def end(self) -> None:
        self._refuse()

    def _refuse(self) -> NoReturn:
        raise BadInput(
            f"the controller of the queue {self._ctx.title} is not on this machine",
            hint="type the command on the machine that submitted the jobs",
        )
