"""The parent of a detached job: it keeps the log, and ends the whole tree when told to."""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import subprocess
import threading
import time
from typing import Any

from . import joblog, launching, presence, processes, records
from .files import write_json


def supervise(record: dict[str, Any], variables: dict[str, str], control: int, running: int) -> None:
    """`control` brings requests to end, and `running` is the lock of that stage."""
    job, kills_before = record["id"], launching.memory_kills()
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    with presence.busy():
        process = launching.launch(record["argv"], variables, subprocess.STDOUT)
        assert process.stdout
        over, declare_over = os.pipe()
        copier = threading.Thread(target=_copy, args=(process.stdout.fileno(), over, joblog.Writer(records.path(job))))
        copier.start()
        code, blame = _await_end(process.pid, record["worker"], control, woken)
        if code and not blame:
            short_of_memory = launching.memory_kills() > kills_before
            blame = records.blame("out-of-memory" if short_of_memory else "failed", record["worker"], code)
        _conclude(job, code, blame)
        os.close(running)
        if blame:
            processes.end_descendants()
        os.close(declare_over)
        copier.join()
        _conclude(job, _reap(process.pid) if code is None else code, blame)


def _conclude(job: str, code: int | None, blame: dict[str, Any] | None) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.remove(records.path(job, "reserve"))  # room for the outcome, should the job have filled the disk
    write_json(records.path(job, "outcome.json"), {"exit_code": code, "blame": blame, "ended": time.time()})


def _reap(wanted: int) -> int | None:
    code = None
    with contextlib.suppress(ChildProcessError):
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            code = launching.exit_code(child[1]) if child[0] == wanted else code
    return code


def _await_end(pid: int, worker: int, control: int, woken: int) -> tuple[int | None, dict[str, Any] | None]:
    while True:
        if control in select.select([control, woken], [], [])[0]:
            return None, json.loads(os.read(control, 4096).splitlines()[0])
        if signal.SIGTERM in os.read(woken, 4096):  # the machine is shutting down
            return None, records.blame("lost", worker)
        if (code := _reap(pid)) is not None:
            return code, None


def _copy(output: int, over: int, log: joblog.Writer) -> None:
    """A background process may hold the pipe open for ever, so its end is no sign."""
    while True:
        ready = select.select([output, over], [], [])[0]
        chunk = os.read(output, 1 << 20) if output in ready else b""
        log.write(chunk)
        if over in ready or not chunk:
            return
