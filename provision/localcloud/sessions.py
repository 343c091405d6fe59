"""Run a command or a shell as sshd does, on pipes or on a terminal."""

import asyncio
import contextlib
import fcntl
import os
import signal
import termios
from asyncio.subprocess import PIPE, Process
from collections.abc import Iterator
from typing import Any

import asyncssh

from .machines import Machine

Session = asyncssh.SSHServerProcess[bytes]


async def copy(source: Any, sink: Any, then_eof: bool = False) -> None:
    """Copy one stream to another until either ends. Both asyncio's and asyncssh's streams fit."""
    with contextlib.suppress(OSError, asyncssh.Error):
        while chunk := await source.read(1 << 18):
            sink.write(chunk)
            await sink.drain()
    if then_eof:
        with contextlib.suppress(OSError):
            sink.write_eof()


async def run_session(machine: Machine, session: Session) -> None:
    login = session.get_extra_info("username")
    (source, source_port), (address, port) = session.get_extra_info("peername"), session.get_extra_info("sockname")
    variables = {
        **machine.variables(login),
        **{name: value for name, value in session.env.items() if name == "LANG" or name.startswith("LC_")},
        "SSH_CLIENT": f"{source} {source_port} {port}",
        "SSH_CONNECTION": f"{source} {source_port} {address} {port}",
    }
    if agent := session.channel.get_agent_path():
        variables["SSH_AUTH_SOCK"] = agent
    profile = str(machine.root / "etc/profile")  # This machine's own would put its real sudo back on the path.
    if session.command is not None:
        arguments = ["-c", session.command]
    elif session.term_type:
        arguments = ["--rcfile", profile, "-i"]
    else:
        arguments = ["--norc", "-c", '. "$0"; exec bash --norc', profile]
    options = {"env": variables, "cwd": variables["HOME"], "start_new_session": True}
    run = _on_terminal if session.term_type else _on_pipes
    status = await run(machine, session, ["/bin/bash", *arguments], options)
    if status < 0:
        session.exit_with_signal(signal.Signals(-status).name.removeprefix("SIG"))
    else:
        session.exit(status)


@contextlib.contextmanager
def _recorded(machine: Machine, process: Process) -> Iterator[None]:
    machine.process_groups.add(process.pid)
    try:
        yield
    finally:
        machine.process_groups.discard(process.pid)


async def _on_pipes(machine: Machine, session: Session, argv: list[str], options: dict[str, Any]) -> int:
    """When the client vanishes the command is not signalled: its pipes close, and that is all."""
    (out, out_end), (err, err_end) = os.pipe(), os.pipe()
    process = await asyncio.create_subprocess_exec(*argv, stdin=PIPE, stdout=out_end, stderr=err_end, **options)
    os.close(out_end)
    os.close(err_end)
    with _recorded(machine, process):
        feeding = asyncio.ensure_future(copy(session.stdin, process.stdin, then_eof=True))
        await asyncio.gather(_relay(out, session.stdout), _relay(err, session.stderr))
        status = await process.wait()
        feeding.cancel()
    return status


async def _relay(descriptor: int, sink: asyncssh.SSHWriter[bytes]) -> None:
    reader = asyncio.StreamReader()
    pipe = open(descriptor, "rb", buffering=0)  # noqa: SIM115 (the transport closes it)
    transport, _ = await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader), pipe
    )
    with contextlib.closing(transport):
        await copy(reader, sink)


async def _on_terminal(machine: Machine, session: Session, argv: list[str], options: dict[str, Any]) -> int:
    master, slave = os.openpty()
    termios.tcsetwinsize(master, (session.term_size[1], session.term_size[0]))
    options["env"].update(TERM=session.term_type, SSH_TTY=os.ttyname(slave))
    process = await asyncio.create_subprocess_exec(
        *argv, stdin=slave, stdout=slave, stderr=slave, preexec_fn=_take_terminal, **options
    )
    os.close(slave)
    with _recorded(machine, process):
        showing = asyncio.ensure_future(_relay(os.dup(master), session.stdout))
        typing = asyncio.ensure_future(_type(session, master))
        ended, gone = asyncio.ensure_future(process.wait()), asyncio.ensure_future(session.wait_closed())
        await asyncio.wait([ended, gone], return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait([showing, gone], timeout=1, return_when=asyncio.FIRST_COMPLETED)
        for task in (showing, typing, gone):
            task.cancel()
        os.close(master)  # This hangs up on whatever still runs.
        return await ended


def _take_terminal() -> None:
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


async def _type(session: Session, master: int) -> None:
    pending = b""
    with contextlib.suppress(OSError, asyncssh.Error):
        while pending or not session.stdin.at_eof():
            try:
                pending = pending or await session.stdin.read(1024)
                pending = pending[os.write(master, pending) :]
            except BlockingIOError:
                await asyncio.sleep(0.01)
            except asyncssh.TerminalSizeChanged as size:
                termios.tcsetwinsize(master, (size.height, size.width))
