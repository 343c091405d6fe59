"""The two kinds of connection to the agent: an ssh command, and a socket that ssh forwards to the resident."""

import contextlib
import socket
import subprocess
from collections.abc import Mapping
from typing import IO, Protocol, cast

from provision.ssh.failures import Unreachable, WorkerError
from provision.ssh.preconnect import connect
from provision.state import home

_EXIT_SECONDS = 10


class Connection(Protocol):
    reader: IO[bytes]

    def write(self, chunk: bytes) -> None: ...

    def hang_up(self) -> None:
        """Say that nothing more will be written."""

    def cut(self) -> None:
        """End it from any thread, waking whoever reads or writes."""

    def close(self) -> None: ...

    def why_ended(self, index: int) -> WorkerError: ...


class CommandConnection:
    def __init__(self, argv: list[str], env: Mapping[str, str] | None = None) -> None:
        import tempfile

        self._complaints = tempfile.TemporaryFile(dir=home.folder())  # noqa: SIM115 (closed with the connection)
        # In a session of its own, Ctrl-C does not reach ssh, and we can still end the job in good order.
        self._process = subprocess.Popen(
            argv,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._complaints,
            start_new_session=True,
            env=env,
        )
        assert self._process.stdin and self._process.stdout
        self._writer, self.reader = self._process.stdin, self._process.stdout

    def write(self, chunk: bytes) -> None:
        self._writer.write(chunk)
        self._writer.flush()

    def hang_up(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._writer.close()

    def cut(self) -> None:
        self._process.kill()

    def close(self) -> None:
        self.cut()
        self.hang_up()
        self.reader.close()
        self._process.wait()
        self._complaints.close()

    def why_ended(self, index: int) -> WorkerError:
        self.hang_up()
        try:
            status = self._process.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            return Unreachable({index: "the connection closed"})
        self._complaints.seek(0)
        complaint = self._complaints.read(1 << 16).decode(errors="replace").strip()
        if status == 255 or status < 0:
            return Unreachable({index: complaint})
        return WorkerError({index: (complaint.splitlines() or [f"its shell exited with {status}"])[-1]})


class SocketConnection:
    def __init__(self, to: str | socket.socket) -> None:
        """`to` is a path, or a socket that is connected already."""
        self._socket = connect(to) if isinstance(to, str) else to
        self.reader = cast(IO[bytes], self._socket.makefile("rb", buffering=1 << 16))

    def write(self, chunk: bytes) -> None:
        self._socket.sendall(chunk)

    def hang_up(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def cut(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.cut()
        self.reader.close()
        self._socket.close()

    def why_ended(self, index: int) -> WorkerError:
        return Unreachable({index: "the connection closed"})
