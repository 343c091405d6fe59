"""Requests that run, follow, measure and end jobs. The records' keys are stored on workers, so they never change."""

from __future__ import annotations

from typing import Any, Dict, List, Optional, TypedDict

from .base import ProcessInfo, Request


class RunCommand(Request[Optional[List[ProcessInfo]]]):
    """Get ready to run an attached job. job.py describes the conversation that follows.

    With a `script`, its text is put in a file whose path follows the first word of the command. With `stdin`, the
    command reads from a pipe, which FeedInput opens before the command is sent. If the command fails by itself, the
    reply says who holds the chips afterwards.
    """

    handled_in = "jobs.attached"

    script: str | None
    thorough: bool  # Look through every process's open files for holders of the chips.
    stdin: bool = False


class CommandReady(TypedDict):
    """This is the content of an attached job's READY frame."""

    job: str  # The job has this id on this worker.
    holders: list[ProcessInfo]


class CommandEdit(TypedDict):
    """This is a change to the code, which the worker makes before it starts the command."""

    fields: dict[str, Any]  # These are an ApplyCode's.
    payload: str  # This is that request's payload, in base64.


class _EditKey(TypedDict, total=False):
    edit: CommandEdit


class CommandStart(_EditKey):
    """This is the line that starts an attached job."""

    argv: list[str]
    variables: dict[str, str]


class CommandExit(TypedDict):
    """This is the content of an attached job's EXIT frame."""

    code: int
    out_of_memory: bool
    shut_down: bool


class FeedInput(Request[None]):
    """Copy the frames that follow to an attached job's standard input. An empty frame is the end of the input."""

    handled_in = "jobs.attached"

    job: str


class CancelCommand(Request[None]):
    """End an attached job whose own connection has dropped, which the worker may take many minutes to notice."""

    handled_in = "jobs.attached"
    purpose = "to end the command"

    job: str


class ListChipHolders(Request[List[ProcessInfo]]):
    handled_in = "chips"


class _PreemptionKey(TypedDict, total=False):
    preempted: bool  # The worker had Google's notice of a preemption.


class ExitDetails(_PreemptionKey):
    cause: str  # This is the value of an ExitReason.
    worker: int | None
    exit_code: int | None
    time: float


class ThenRecord(TypedDict):
    """This is how far `run --then` has got. then.py lists the states."""

    action: str
    state: str
    reasons: list[dict[str, Any]]
    deadline: float | None


class PendingThen(ThenRecord):
    job: str
    user: str | None  # This is a colleague's login, or None for the caller's own.


class JobPart(TypedDict):
    """This is one worker's part of a detached job."""

    id: str
    argv: list[str]
    workers: list[int]
    worker: int


class PartRecord(JobPart):
    started: float
    running: bool
    ended: float | None
    exit_code: int | None
    blame: ExitDetails | None  # This says why it ended badly, if it did.


class PartStatus(PartRecord):
    then: ThenRecord | None
    unsaved: str | None  # This says why the log is not in `outputs`, if it should be.
    silent_for: float | None  # This is set once the job has printed nothing for longer than its --hang-timeout.
    variables: dict[str, str] | None  # These came from --var, and have secrets masked.
    log_end: str | None  # The worker whose failure ended the job tells its last lines.


class _SelfDeleteKeys(TypedDict, total=False):
    """A job that has `then` carries the slice's self-delete plan in these keys."""

    nodes: list[str]
    backend: str


class _RecordKeys(TypedDict, total=False):
    """A job that has `outputs` carries these for its record."""

    about: dict[str, Any]  # This goes into attempt.json.
    hidden: list[str]  # These values of variables look like secrets, and are masked in the log and the command.
    usage: dict[str, Any]  # This has the `slice`, and the `key` of the file that tells how long it ran.


class _MessageKey(TypedDict, total=False):
    notify_as: str  # A job that has no controller tells the webhook of its own end, with this as the slice's name.


class JobPlan(_SelfDeleteKeys, _RecordKeys, _MessageKey):
    """This is what the workers do by themselves when a detached job hangs or ends."""

    hang_timeout: float
    then: str | None  # This is "down" or "stop".
    spared: list[str]  # After these exit reasons the job is retried, so `then` is not done.
    outputs: dict[str, str] | None
    then_wait: float
    roots_count: bool
    ring: bool  # A failure on one worker ends the others.
    worker_count: int
    variables: dict[str, str]  # `jobs` shows these.
    ends_leftovers: bool  # What the job leaves running is ended even after a success.


class PartPlan(JobPlan):
    """This is the plan as one worker stores it."""

    worker: int


class StartJob(Request[None]):
    """Get a detached job ready, and start it on the word `go`, which the laptop sends once every worker is ready."""

    handled_in = "jobs.detached"

    record: JobPart
    variables: dict[str, str]
    plan: JobPlan


class ListJobs(Request[List[PartStatus]]):
    handled_in = "jobs.detached"


class ReadLog(Request[Optional[PartStatus]]):
    """Stream the log from that offset. An ENTRY frame gives the new offset where a part of the log is gone."""

    handled_in = "jobs.detached"

    job: str
    offset: int
    follow: bool


class ColleaguesLog(TypedDict):
    content: str  # This is in base64.
    is_running: bool


class ReadColleaguesLog(Request[ColleaguesLog]):
    """Get the log of another login's job from that offset, with that login's secrets masked."""

    handled_in = "jobs.colleagues"

    login: str
    job: str
    offset: int


class WaitForJob(Request[Optional[ExitDetails]]):
    """Wait until that stage is over. The reply is None unless this worker's part ended badly."""

    handled_in = "jobs.detached"

    job: str
    stage: str
    worker: int


class EndJob(Request[None]):
    """With `wait`, the reply comes only once the job's processes are gone."""

    handled_in = "jobs.detached"
    purpose = "to end the job"

    job: str
    why: ExitDetails
    wait: bool = True


class GetQuietTime(Request[Optional[float]]):
    """Get the seconds since the job last printed or used a chip here, or None once this part is over."""

    handled_in = "jobs.detached"

    job: str


class _StartKey(TypedDict, total=False):
    started: float  # An earlier release does not tell this to other logins.


class RunningJob(_StartKey):
    login: str
    id: str | None  # This is None for an attached `run`, a `sync` or an `up`.
    argv: list[str]


class ListRunningJobs(Request[List[RunningJob]]):
    """Get what every login is running on the worker."""

    handled_in = "jobs.detached"


class SaveLogs(Request[None]):
    """Copy the logs of this login's running jobs to `outputs` now, since the slice is about to go."""

    handled_in = "jobs.detached"
    purpose = "to copy logs to `outputs`"


class AwaitThen(Request[Optional[ThenRecord]]):
    """Wait up to `wait_seconds` for `--then` to say what is to happen now that the job is over."""

    handled_in = "jobs.then"

    job: str
    wait_seconds: float


class WithdrawThen(Request[Optional[ThenRecord]]):
    """The reply is the record afterwards, which tells whether this came in time."""

    handled_in = "jobs.then"

    job: str


class ResumeThen(Request[None]):
    """Start a process in place of the lost one that was to carry out a job's `--then`.

    A watchdog sends this to the agents of other releases, so its name, module and fields must not change.
    """

    handled_in = "jobs.sidecar"

    job: str


class TellOfDeadline(Request[None]):
    """Tell this login's webhook that the slice is about to delete itself, and which jobs that ends.

    A watchdog sends this to the agents of other releases, so its name, module and fields must not change.
    """

    handled_in = "notify.worker"

    deadline: str  # This is "idle_timeout" or "max_lifetime".
    budget: float | None  # The lifetime was worked out from this many dollars.
    speaks_for_slice: bool  # The other workers tell only of jobs whose first worker they are.


class ListPendingThens(Request[List[PendingThen]]):
    """Get what is to end the slice from this worker, whoever asked for it."""

    handled_in = "jobs.then"


class ListThenObstacles(Request[List[Dict[str, Any]]]):
    """Watch for that many seconds, and tell what on this worker holds `--then` off."""

    handled_in = "jobs.then"

    job: str
    seconds: float
    roots_count: bool


class PrepareMetrics(Request[None]):
    handled_in = "metrics"
    purpose = "to install the reader of chip metrics"


class WatchMetrics(Request[None]):
    """Stream a sample soon, and then one at each interval until the laptop hangs up."""

    handled_in = "monitor"
    purpose = None

    interval: float


class CaptureTrace(Request[str]):
    """Have the job's profiler server write a trace. The reply is the folder that it is in."""

    handled_in = "profiler"
    purpose = "to capture the trace"

    port: int
    seconds: float
    session: str
