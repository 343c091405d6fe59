"""The Python API. It never prints, prompts or exits: it returns, reports to `events`, or raises a TpuvmError.

A name, `config` and `local` mean what they do on the command line, and a name's binding is shared with it.
"""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from provision.cloud.group import Group
from provision.context.context import Context
from provision.context.open import open_context
from provision.errors import BadInput, Interrupted, TpuvmError
from provision.events import Events
from provision.execution.attached import Job, command_argv
from provision.execution.capture import Capture
from provision.jobcontrol import service
from provision.operations import down as down_operation
from provision.operations import status
from provision.operations import sync as sync_operation
from provision.operations.up import apply
from provision.operations.up.inputs import Options
from provision.slices import lookup
from provision.spec.load import ALIASES
from provision.spec.names import check_variable_name

ConfigPath = str | os.PathLike[str] | None


@dataclass(frozen=True)
class Worker:
    index: int
    slice: int
    internal_ip: str
    external_ip: str | None


@dataclass(frozen=True)
class Slice:
    name: str
    zone: str
    type: str
    state: str
    managed: bool
    local: bool
    owner: str | None
    hourly_price: float | None
    workers: tuple[Worker, ...]
    changes: tuple[str, ...] = ()  # These say what `up` did.


@dataclass(frozen=True)
class SyncResult:
    changes: tuple[str, ...]
    sent: int
    deleted: int


@dataclass(frozen=True)
class WorkerResult:
    worker: int
    exit_code: int
    stdout: str  # The last megabyte of each stream is kept.
    stderr: str
    truncated: bool


@dataclass(frozen=True)
class RunResult:
    exit_code: int  # It is that of the first worker to fail.
    workers: tuple[WorkerResult, ...]


def _open(
    name: str | None,
    config: ConfigPath,
    local: bool,
    yes: bool,
    events: Events | None,
    settings: Mapping[str, Any] | None = None,
    *,
    despite_config: bool = False,
) -> Context:
    flags = {ALIASES.get(key, key): value for key, value in (settings or {}).items() if value is not None}
    flags = {key: os.fspath(value) if isinstance(value, os.PathLike) else value for key, value in flags.items()}
    path = None if config is None else Path(config)
    return open_context(name, path, flags, local, yes, events or Events(), despite_config=despite_config)


def _slice(group: Group, local: bool, changes: Sequence[str] = ()) -> Slice:
    data = status.detail(group, None, local=local)
    data.update(workers=tuple(Worker(**worker) for worker in data["workers"]), changes=tuple(changes))
    return Slice(**{field.name: data[field.name] for field in dataclasses.fields(Slice)})


@contextlib.contextmanager
def _call() -> Iterator[None]:
    """Re-raise Ctrl-C as a KeyboardInterrupt, so that `except TpuvmError` does not swallow it."""
    try:
        yield
    except Interrupted as error:
        raise KeyboardInterrupt(error.left) from None


@_call()
def up(
    name: str | None = None,
    *,
    config: ConfigPath = None,
    local: bool = False,
    yes: bool = False,
    adopt: bool = False,
    shared: bool = False,
    events: Events | None = None,
    **settings: Any,
) -> Slice:
    """Create the slice, or bring it in line. `settings` are keys of tpuvm.yaml, and beat the file's."""
    ctx = _open(name, config, local, yes, events, settings)
    outcome = apply.up(ctx, Options(adopt=adopt, shared=shared))
    assert outcome.group
    return _slice(outcome.group, ctx.local, outcome.changes)


@_call()
def sync(
    name: str | None = None,
    *,
    config: ConfigPath = None,
    local: bool = False,
    yes: bool = False,
    events: Events | None = None,
) -> SyncResult:
    """Send code, secrets, credentials and files to every worker."""
    synced = sync_operation.sync(_open(name, config, local, yes, events))
    return SyncResult(tuple(synced.changes()), synced.sent, synced.deleted)


@_call()
def run(
    name: str | None,
    command: str | Sequence[str | os.PathLike[str]],
    *,
    workers: str | None = None,
    variables: Mapping[str, str] | None = None,
    keep_going: bool = False,
    on_output: Callable[[int, str, bytes], None] | None = None,
    config: ConfigPath = None,
    local: bool = False,
    events: Events | None = None,
) -> RunResult:
    """Run a shell line, or a list of arguments, on the workers. A command that fails raises nothing.

    `on_output` gets the worker, "stdout" or "stderr", and what was written, on one thread for each worker.
    """
    if not command:
        raise BadInput("there is no command to run")
    argv = command_argv([command]) if isinstance(command, str) else [os.fspath(word) for word in command]
    named = {check_variable_name(key): str(value) for key, value in (variables or {}).items()}
    if any("\0" in text for text in (*argv, *named.values())):
        raise BadInput("a command or a variable cannot hold a NUL character", hint="pass such data in a file")
    capture = Capture()

    def output(worker: int, stream: str, chunk: bytes) -> None:
        capture(worker, stream, chunk)
        if on_output and chunk:
            on_output(worker, stream, chunk)

    ctx = _open(name, config, local, False, events)
    outcome = service.run(ctx, Job(argv, named, keep_going=keep_going), workers, lambda worker_count: output)
    return RunResult(outcome.exit_code, tuple(WorkerResult(**one) for one in capture.as_data(outcome.exit_codes)))


@_call()
def down(
    name: str | None = None,
    *,
    config: ConfigPath = None,
    local: bool = False,
    project: str | None = None,
    shared: bool = False,
    events: Events | None = None,
) -> bool:
    """Delete the slice and all that came with it, without asking. False if there was nothing."""
    ctx = _open(name, config, local, True, events, {"project": project}, despite_config=True)
    return bool(down_operation.down(ctx, shared=shared, approve=lambda plan: None).describe())


@_call()
def list_slices(
    *, project: str | None = None, config: ConfigPath = None, local: bool = False, events: Events | None = None
) -> list[Slice]:
    """Every slice in the project, ours or not."""
    ctx = _open(None, config, local, False, events, {"project": project})
    return [_slice(group, ctx.local) for group in status.all_groups(ctx)]


@contextlib.contextmanager
def temporary(
    name: str | None = None,
    *,
    config: ConfigPath = None,
    local: bool = False,
    yes: bool = False,
    events: Events | None = None,
    **settings: Any,
) -> Iterator[Slice]:
    """A new slice that is deleted on leaving, whatever failed. A name that is in use is refused."""
    with _call():
        ctx = _open(name, config, local, yes, events, settings)
        if lookup.find(ctx.cloud, ctx.ref):
            raise BadInput(f"{ctx.title} exists, and would be deleted afterwards", hint="use another name, or `up`")
    try:
        yield up(ctx.name, config=config, local=local, yes=yes, events=events, **settings)
    finally:
        try:
            down(ctx.name, config=config, local=ctx.local, project=ctx.cloud.project, events=events)
        except TpuvmError as error:
            error.left = error.left or f"{ctx.title} may still exist and be billed"
            raise
