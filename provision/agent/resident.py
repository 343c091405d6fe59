"""Stay loaded for a while, so that a request costs a fork and not a new ssh, shell and Python.

It listens on a socket that only this login can reach, and the laptop's SSH connection forwards to that.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import select
import signal
import socket

from . import processes
from .files import AGENT, home, read_bytes, read_json, write_json
from .locks import exclusive, hold, is_held
from .marks import split_marked
from .protocol_worker import ResidentInfo, StartResident
from .server import answer
from .wire import Channel

_LINGER_SECONDS = 900  # This is longer than the laptop keeps an unused connection.
_GREETING_SECONDS = 2
_PRELOADED = ("job", "state")


@StartResident.handler
def start(channel: Channel, request: StartResident) -> ResidentInfo:
    """The socket's path leads through /proc, as a home's own path may be too long for a socket."""
    note, life = os.path.join(AGENT, "resident.json"), os.path.join(AGENT, "resident.lock")
    with exclusive("resident"):
        is_stuck = request.replace_if_stuck and is_held(life) and not _greets(read_json(note, ""))
        if is_stuck:
            _kill(read_json(note, ""))
            os.remove(life)  # A process that is blocked in the kernel keeps its lock even after SIGKILL.
        if not is_held(life):
            os.chdir(AGENT)
            with contextlib.suppress(FileNotFoundError):
                os.remove("resident.sock")
            with socket.socket(socket.AF_UNIX) as listener, hold(life) as alive:
                listener.bind("resident.sock")
                listener.listen(64)
                kept = [listener.fileno(), alive.fileno()]
                pid = processes.detach(lambda: _serve(listener, alive.fileno()), kept)
            write_json(note, f"/proc/{pid}/cwd/resident.sock")
        return {"socket": read_json(note), "replaced": is_stuck}


def _greets(socket_path: str) -> bool:
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(_GREETING_SECONDS)
        probe.connect(socket_path)
        return bool(probe.recv(1))
    return False


def _kill(socket_path: str) -> None:
    """The resident alone. The requests and jobs that it has forked go on."""
    with contextlib.suppress(OSError):
        if os.path.samefile(os.path.dirname(socket_path), AGENT):
            os.kill(int(socket_path.split("/")[2]), signal.SIGKILL)


def _login_script() -> bytes:
    """Return .bashrc without our own line, which does nothing for the agent."""
    return split_marked(read_bytes(home(".bashrc")))[1]


def _reap(*_: object) -> None:
    """Ignoring the signal would do too, but the kernel would then drop the requests' CPU time from our account."""
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _serve(listener: socket.socket, alive: int) -> None:
    for module in _PRELOADED:
        importlib.import_module(f".{module}", __package__)
    gc.freeze()  # A collection in a fork would copy every page that it looks at.
    gc.set_threshold(100_000)
    signal.signal(signal.SIGCHLD, _reap)
    started_with = _login_script()
    # Jobs inherit what the login script set, so a change to it calls for a new resident.
    while select.select([listener], [], [], _LINGER_SECONDS)[0] and _login_script() == started_with:
        connection, _ = listener.accept()
        if os.fork() == 0:
            try:
                os.close(alive)
                listener.close()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                os.chdir(home())
                answer(connection.fileno(), connection.makefile("wb"))
                # Closing on a payload that was refused unread could cost the laptop the reply.
                connection.shutdown(socket.SHUT_WR)
                signal.alarm(2)
                while connection.recv(1 << 16):
                    pass
            finally:
                os._exit(0)
        connection.close()
    os.close(alive)
