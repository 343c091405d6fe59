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

from . import chips, joblog, launching, presence, processes, records, shutdown
from .files import write_json


def supervise(record: dict[str, Any], variables: dict[str, str], control: int, running: int) -> None:
    """`control` brings requests to end, and `running` is the lock of that stage."""
    job, kills_before = record["id"], launching.memory_kills()
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signals = shutdown.Signals()
    with presence.busy():
        # The job inherits this, as under nohup, or the SIGHUP of a shutdown would kill it while it saves.
        on_hangup = signal.signal(signal.SIGHUP, signal.SIG_IGN)
        process = launching.launch(record["argv"], variables, subprocess.STDOUT)
        signal.signal(signal.SIGHUP, on_hangup)
        threading.Thread(target=_watch_for_preemption, args=(job, record["worker"]), daemon=True).start()
        assert process.stdout
        over, declare_over = os.pipe()
        copier = threading.Thread(target=_copy, args=(process.stdout.fileno(), over, joblog.Writer(records.path(job))))
        copier.start()
        code, blame = _await_end(process.pid, record["worker"], control, woken, signals)
        if code and not blame:
            short_of_memory = launching.memory_kills() > kills_before
            blame = records.blame("out-of-memory" if short_of_memory else "failed", record["worker"], code)
        _conclude(job, code, blame)
        os.close(running)
        if blame and blame["cause"] == "lost":
            shutdown.end_with_time_to_save(signals)
        elif blame:
            processes.end_descendants()
        if blame:
            chips.remove_own_stale_locks()
        os.close(declare_over)
        copier.join()
        _conclude(job, _reap(process.pid) if code is None else code, blame)


def _watch_for_preemption(job: str, worker: int) -> None:
    """The signal alone is not enough: nothing promises that one comes, or that the network is still up by then."""
    while not shutdown.is_preempted():
        time.sleep(1)
    records.ask_to_end(job, records.blame("lost", worker))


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


def _await_end(
    pid: int, worker: int, control: int, woken: int, signals: shutdown.Signals
) -> tuple[int | None, dict[str, Any] | None]:
    while True:
        if control in select.select([control, woken], [], [])[0]:
            return None, json.loads(os.read(control, 4096).splitlines()[0])
        if signal.SIGTERM in os.read(woken, 4096):
            return None, records.blame("lost", worker)
        code = _reap(pid)
        if code == 128 + signal.SIGTERM:  # a shutdown may have reached the job before us
            signals.await_shutdown(shutdown.SIGNAL_GAP_SECONDS)
        if code is not None:
            return code, records.blame("lost", worker) if signals.terminated else None


def _copy(output: int, over: int, log: joblog.Writer) -> None:
    """A background process may hold the pipe open for ever, so its end is no sign."""
    while True:
        ready = select.select([output, over], [], [])[0]
        chunk = os.read(output, 1 << 20) if output in ready else b""
        log.write(chunk)
        if over in ready or not chunk:
            return
