"""Job records and attempts, for tests of the job service that need no slice."""

from provision.agent.protocol import ExitReason
from provision.execution.attempt import Attempt, JobState
from provision.execution.ids import JobId
from provision.jobs.model import JobSpec, RetryPolicy
from provision.jobs.recovery.record import JobRecord, Snapshot
from provision.slices.deadlines import Deadlines

JOB = JobId("20260101-000000-aaaa")


def job_record(*, max_preemptions=2, max_crashes=1, deadlines=None, settings=None, **fields):
    spec = JobSpec(["train"], retry=RetryPolicy(max_preemptions, max_crashes))
    settings = {"name": "lab", "type": "v3-8", "spot": True, **(settings or {})}
    snapshot = Snapshot(settings, lock=None, tree=None, repos=[], preemptible=settings["spot"])
    return JobRecord("lab", JOB, spec, snapshot, deadlines or Deadlines(), **fields)


def attempt(state, exit_reason=None, attempt_id=JOB):
    if state is JobState.FAILED:
        exit_reason = exit_reason or ExitReason.FAILED
    return Attempt(str(attempt_id), state, None, "train", [0], 0, exit_reason=exit_reason, worker=0)
