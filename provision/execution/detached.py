"""Jobs that the workers look after by themselves."""

import contextlib
import json
import os
import re
import shlex
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from provision.agent import records
from provision.errors import BadInput, TpuvmError
from provision.events import Events
from provision.execution.attached import Job, name_failure, warn_of_holders
from provision.execution.then import DEFAULT_WAIT_SECONDS, Then
from provision.ssh.failures import Unreachable, WorkerError
from provision.ssh.fleet import Fleet
from provision.ssh.session import Session
from provision.text import format_workers

Record = dict[str, Any]
_WEIGHT = ("cancelled", "hung", "lost", "out-of-memory", "failed")  # an earlier one brings on the later ones


@dataclass(frozen=True)
class ExitPolicy:
    hang_timeout: float = 0
    then: str | None = None  # "down" or "stop"
    nodes: list[str] = field(default_factory=list)  # what `then` is done to
    spared: list[str] = field(default_factory=list)  # the causes of failure after which it is not
    outputs: dict[str, str] | None = None
    then_wait: float = DEFAULT_WAIT_SECONDS
    roots_count: bool = False  # whether root's hold on the chips puts `then` off


@dataclass(frozen=True)
class JobState:
    id: str
    state: str  # running, succeeded, failed or cancelled
    exit_code: int | None
    command: str
    workers: list[int]
    started: float
    ended: float | None = None
    cause: str | None = None  # one of _WEIGHT
    worker: int | None = None  # where that happened
    exit_codes: dict[int, int | None] = field(default_factory=dict)
    then: Then | None = None
    unsaved_logs: dict[int, str] = field(default_factory=dict)  # why, for each worker whose log is not in `outputs`
    silent_for: float | None = None  # seconds, if only chip activity keeps --hang-timeout from ending it

    def words(self) -> str:
        return {
            None: self.state,
            "cancelled": "it was cancelled",
            "hung": "it hung: no worker printed anything or used a chip for its whole --hang-timeout",
            "lost": f"worker {self.worker} was lost, restarted or shut down",
            "out-of-memory": f"the host ran out of memory on worker {self.worker}, and the kernel killed a process",
            "failed": name_failure(self.worker, self.exit_code),
        }[self.cause]


def new_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.urandom(2).hex()}"


def first_attempt(job_id: str) -> str:
    """The id that `run --recover` printed. Later attempts add -r1, -r2 and so on."""
    return re.sub(r"-r\d+$", "", job_id)


def start(fleet: Fleet, indexes: list[int], job_id: str, job: Job, care: ExitPolicy, events: Events) -> None:
    """On all of these workers, or on none. A worker refuses an id that it has had, so this never starts one twice."""
    ring = not job.keep_going and len(indexes) > 1
    if len(indexes) > 1 and (obstacle := fleet.call(indexes[0], "peers.probe", peer=indexes[-1])):
        hint = f"`tpuvm sync {fleet.name}` lets them in, and `tpuvm doctor {fleet.name}` tells what else is in the way"
        if care.then or care.hang_timeout:
            raise BadInput(f"the workers cannot reach one another ({obstacle})", hint=hint)
        events.warning(f"A failure on one worker will not end the others ({obstacle}). {hint}.")
        ring = False
    plan = {**vars(care), "ring": ring, "worker_count": len(fleet.indexes)}
    sessions: dict[int, Session] = {}

    def ready(index: int) -> Any:
        record = {"id": job_id, "argv": job.argv, "workers": indexes, "worker": index}
        arguments = {"record": record, "variables": {"TPUVM_JOB": job_id, **job.variables}, "plan": plan}
        sessions[index] = stack.enter_context(fleet.begin(index, "detached.start", arguments))
        return json.loads(next(sessions[index].frames())[1])

    with contextlib.ExitStack() as stack:
        warn_of_holders(fleet.each(ready, indexes), events)

        def go(index: int) -> None:
            sessions[index].send([b"go\n"])
            sessions[index].result()

        errors = fleet.attempt(go, indexes)[1]
    if errors:
        _confirm_start(fleet, indexes, job_id, errors)


def _confirm_start(fleet: Fleet, indexes: list[int], job_id: str, errors: list[WorkerError]) -> None:
    """A worker may have started its part and only its answer been lost. If not, the other parts are ended."""
    doubtful = sorted(index for error in errors for index in error.reasons)
    fleet.close([index for error in errors if isinstance(error, Unreachable) for index in error.reasons])
    listings = fleet.attempt(lambda index: fleet.call(index, "detached.listing"), doubtful)[0]
    missing = [index for index in doubtful if not _has_started(listings.get(index, []), job_id)]
    if not missing:
        return
    # Cancelled and not lost, so that its --then is not done.
    why = records.blame("cancelled", None)
    others = [index for index in indexes if index not in missing]
    ended = fleet.attempt(lambda index: fleet.call(index, "detached.end", job=job_id, why=why), others)[0]
    unsure = [index for index in indexes if index not in ended and (index in others or index not in listings)]
    cause = next(error for error in errors if missing[0] in error.reasons)
    raise TpuvmError(
        f"the job {job_id} did not start on {format_workers(missing)}: {cause.reasons[missing[0]]}",
        left=f"it may be running on {format_workers(unsure)}" if unsure else "no part of it is running",
        hint=f"`tpuvm jobs {fleet.name}` shows it, and `tpuvm cancel {fleet.name} {job_id}` ends it" if unsure else "",
    ) from cause


def _has_started(listing: list[Record], job_id: str) -> bool:
    return any(record["id"] == job_id and (record["running"] or record["ended"]) for record in listing)


def combine(parts: Mapping[int, Record | None]) -> JobState:
    """From the records of the workers that answered. One that has none has lost its disk."""
    first = next(part for part in parts.values() if part)
    mine = {index: part for index, part in parts.items() if index in first["workers"]}
    found = [part for part in mine.values() if part]
    argv = first["argv"]
    command = argv[-1] if argv[:3] == ["bash", "--norc", "-c"] else shlex.join(argv)
    known = {"id": first["id"], "command": command, "workers": first["workers"], "started": first["started"]}
    known["exit_codes"] = {index: part and part["exit_code"] for index, part in mine.items()}
    known["then"] = next((Then.from_record(first["id"], part["then"]) for part in found if part.get("then")), None)
    known["unsaved_logs"] = {index: part["unsaved"] for index, part in mine.items() if part and part.get("unsaved")}
    silences = [part.get("silent_for") for part in found if part["running"]]
    known["silent_for"] = min(filter(None, silences)) if silences and all(silences) else None
    blames = [part["blame"] if part else records.blame("lost", index) for index, part in mine.items()]
    unheard = [index for index in first["workers"] if index not in mine]
    if any(part["running"] for part in found) or (unheard and not any(blames)):
        return JobState(state="running", exit_code=None, **known)
    known["ended"] = max(part["ended"] or 0 for part in found) or None
    if not any(blames):
        return JobState(state="succeeded", exit_code=0, **known)
    blame = min(filter(None, blames), key=lambda one: (_WEIGHT.index(one["cause"]), one["time"]))
    state = "cancelled" if blame["cause"] == "cancelled" else "failed"
    return JobState(state=state, exit_code=blame["exit_code"], cause=blame["cause"], worker=blame["worker"], **known)


def tolerate(errors: Iterable[WorkerError], answered: Mapping[int, object], events: Events) -> None:
    """A job's story is most wanted when a worker has died, so the others' is enough."""
    for error in errors:
        if not answered or not isinstance(error, Unreachable):
            raise error
        events.warning(f"Going on without {error.message}")


def listing(fleet: Fleet, events: Events) -> list[JobState]:
    """Oldest first."""
    kept, errors = fleet.attempt(lambda index: {one["id"]: one for one in fleet.call(index, "detached.listing")})
    tolerate(errors, kept, events)
    ids = {job_id for theirs in kept.values() for job_id in theirs}
    full = {index for index, theirs in kept.items() if len(theirs) >= records.KEPT}
    jobs = [combine({index: theirs.get(job_id) for index, theirs in kept.items()}) for job_id in ids]
    jobs = [job for job in jobs if job.worker not in full or job.id in kept[job.worker or 0]]  # else just forgotten
    return sorted(jobs, key=lambda job: (job.started, job.id))


def end(fleet: Fleet, job: JobState, events: Events, why: Record | None = None) -> list[int]:
    """Returns once its processes are gone. Gives the workers that could not be told."""
    why = why or records.blame("cancelled", None)
    ended, errors = fleet.attempt(lambda index: fleet.call(index, "detached.end", job=job.id, why=why), job.workers)
    tolerate(errors, ended, events)
    return [index for index in job.workers if index not in ended]


def withdraw_then(fleet: Fleet, job: JobState) -> Then | None:
    """What has become of its --then: it is withdrawn, unless it was too late."""
    record = fleet.call(job.workers[0], "then.withdraw", job=job.id)
    return Then.from_record(job.id, record) if record else None
