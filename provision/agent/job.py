"""Run one command for as long as the laptop stays on the line.

The laptop says `go` once every worker is ready, and `keep` to let background processes outlive a command that has
ended. If it says nothing more and hangs up, the whole process tree is ended.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import select
import shutil
import signal
import subprocess
import threading
from typing import IO

from . import chips, launching, presence, processes
from .files import ours, write_private
from .wire import EXIT, READY, STDERR, STDOUT, Channel

_PIPE_BYTES = 1 << 16


def run(
    channel: Channel, job: str, argv: list[str], variables: dict[str, str], script: str | None, thorough: bool
) -> None:
    """With a `script`, its text is put in a file whose path follows the first word of the command."""
    launching.require_set_up()
    folder = ours("jobs", job)
    write_private(os.path.join(folder, "pid"), str(os.getpid()))
    try:
        with presence.busy(), open(os.path.join(folder, "pid")) as held:
            fcntl.flock(held, fcntl.LOCK_EX)  # tells `cancel` that the recorded id is still ours
            if script is not None:
                write_private(os.path.join(folder, "script.py"), script)
                argv = [argv[0], os.path.join(folder, "script.py"), *argv[1:]]
            channel.send_json(READY, chips.holders(thorough))
            if channel.incoming.readline() == b"go\n":
                kills = launching.memory_kills()
                _supervise(channel, launching.launch(argv, variables), kills)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _supervise(channel: Channel, process: subprocess.Popen[bytes], kills_before: int) -> None:
    exited, announce_exit = os.pipe()
    dismissed, dismiss = os.pipe()
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    os.set_blocking(dismiss, False)
    signal.set_wakeup_fd(dismiss)

    def reap() -> None:
        with contextlib.suppress(ChildProcessError):
            while True:
                pid, status = os.wait()
                if pid == process.pid:
                    os.write(announce_exit, bytes([launching.exit_code(status)]))

    def listen() -> None:
        # A thread of its own, since the relay blocks whenever the laptop is slow to read.
        line = channel.incoming.fileno()
        if dismissed in select.select([line, dismissed], [], [])[0] or os.read(line, 5) != b"keep\n":
            processes.end_descendants()

    threading.Thread(target=reap, daemon=True).start()
    listener = threading.Thread(target=listen)
    listener.start()
    try:
        assert process.stdout and process.stderr
        _relay(channel, {process.stdout: STDOUT, process.stderr: STDERR}, exited)
        code = os.read(exited, 1)[0]
        channel.send_json(EXIT, {"code": code, "out_of_memory": bool(code) and launching.memory_kills() > kills_before})
    except ConnectionError:
        os.write(dismiss, b"x")
        raise
    finally:
        listener.join()


def _relay(channel: Channel, streams: dict[IO[bytes], bytes], exited: int) -> None:
    """Until the command exits. A background process may hold the pipes open for ever, so their end is no sign."""
    kinds = {stream.fileno(): kind for stream, kind in streams.items()}
    while True:
        over = exited in select.select([exited, *kinds], [], [])[0]
        for descriptor in select.select(list(kinds), [], [], 0)[0]:
            chunk = os.read(descriptor, _PIPE_BYTES << 4 if over else _PIPE_BYTES)
            if chunk:
                channel.send(kinds[descriptor], chunk)
            else:
                del kinds[descriptor]
        if over:
            return


def cancel(channel: Channel, job: str) -> None:
    """End a job whose own line has dropped, which this side may take many minutes to notice."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError), open(ours("jobs", job, "pid")) as held:
        try:
            fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.kill(int(held.read()), signal.SIGTERM)
            fcntl.flock(held, fcntl.LOCK_EX)
