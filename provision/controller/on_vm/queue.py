"""A queue on the controller. The scheduler is the same as on the user's machine."""

from dataclasses import replace
from pathlib import Path

from provision.context.context import Context
from provision.controller.on_vm.folder import ControllerFolder
from provision.events import Events
from provision.record import queues
from provision.record.place import open_place
from provision.scheduler import folder as files
from provision.scheduler.folder import QueueFolder
from provision.scheduler.local import LocalQueue
from provision.scheduler.model import State

_UNWATCHED = "it was still running when the controller's lifetime ended; `tpuvm jobs` shows its result"


class HostedQueue:
    def __init__(self, ctx: Context, folder: ControllerFolder) -> None:
        self._ctx = ctx
        self._wind_down_at = folder.assignment.wind_down_at
        self._folder = QueueFolder.of_name(ctx.name)
        # The controller's main process starts the scheduler whenever there is work.
        self.local = LocalQueue(self._folder, lambda: None, Events())

    def add(self, submission: Path) -> None:
        """Here the cloud is whatever the VM's environment points at, however each user's machine reached it."""
        listed = files.read(submission / "jobs.json")
        files.write(submission / "jobs.json", {**listed, "queue": {**listed["queue"], "local": False}})
        self.local.add(submission)

    def was_given(self) -> bool:
        return self._folder.exists() and bool(self._folder.submissions())

    def is_over(self) -> bool:
        """It counts as over only once its table is in `outputs`, since nothing else will outlast the VM."""
        return self.was_given() and self._folder.status().is_over and self._record()

    def _record(self) -> bool:
        place, header = open_place(self._ctx), self._folder.header()
        assert place
        jobs = [job if job.state.is_over else replace(job, reason=_UNWATCHED) for job in self._folder.jobs_for_record()]
        rows = [job.to_stored() for job in jobs]
        return queues.write(place, header.name, header.owner, header.id, rows, self._ctx.events)

    def run(self) -> None:
        from provision.scheduler import controller

        controller.run(self._folder, self._ctx.cloud_config, self._ctx.events, self._wind_down_at)

    def wind_down(self) -> None:
        """Without a budget, running jobs go on, and their slices' idle_timeout deletes those afterwards."""
        from provision.scheduler import teardown

        has_budget = self._folder.header().budget is not None
        for job in self._folder.status().jobs:
            if job.state is State.QUEUED:
                self._folder.cancel(job.id, "the controller's lifetime was over before it could run")
            elif job.state is State.RUNNING and has_budget:
                self._folder.cancel(job.id, "the controller's lifetime was over, and nothing else keeps the budget")
        if has_budget:
            self.run()  # The scheduler gives the jobs their time to save, and deletes their slices.
        busy = {job.slice for job in self._folder.status().jobs if job.state is State.RUNNING}
        teardown.delete(self._ctx, teardown.survey_queue(self._ctx, sparing=busy))
        self._record()
