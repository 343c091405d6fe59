"""One request to the agent on one worker."""

import contextlib
import json
import subprocess
import tempfile
import threading
from collections.abc import Iterable, Iterator
from typing import Any, Self

from provision.agent import wire
from provision.ssh.failures import Unreachable, WorkerError
from provision.state import home

AGENT_MISSING = 97
_LARGEST_FRAME = 256 << 20


class AgentMissing(Exception):
    pass


class Session:
    def __init__(self, index: int, argv: list[str], timeout: float | None) -> None:
        self.index = index
        self._complaints = tempfile.TemporaryFile(dir=home.folder())  # noqa: SIM115 (closed with the session)
        # In a session of its own, Ctrl-C does not reach ssh, and we can still end the job in good order.
        self._process = subprocess.Popen(
            argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._complaints, start_new_session=True
        )
        assert self._process.stdin and self._process.stdout
        self._to_agent, self._from_agent = self._process.stdin, self._process.stdout
        self._greeted = self._expired = False
        self._timer: threading.Timer | None = None
        self.limit(timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.limit(None)
        self._process.kill()
        self.hang_up()
        self._from_agent.close()
        self._process.wait()
        self._complaints.close()

    def limit(self, seconds: float | None) -> None:
        """Give up after this long from now, or with None never."""
        if self._timer:
            self._timer.cancel()
        if seconds is not None:
            self._timer = threading.Timer(seconds, self.abandon)
            self._timer.daemon = True
            self._timer.start()

    def abandon(self) -> None:
        self._expired = True
        self._process.kill()

    def send(self, chunks: Iterable[bytes]) -> None:
        # If the other end has gone, its reply or its silence will say why.
        for chunk in chunks:
            try:
                self._to_agent.write(chunk)
                self._to_agent.flush()
            except (BrokenPipeError, ValueError):
                return

    def hang_up(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._to_agent.close()

    def frames(self) -> Iterator[tuple[bytes, bytes]]:
        """Each frame's kind and content, the result last."""
        while not self._greeted:
            line = self._from_agent.readline(1 << 16)
            if not line:
                raise self._ended_early()
            self._greeted = line.endswith(wire.GREETING)
        while True:
            kind, size = wire.HEADER.unpack(self._read(wire.HEADER.size))
            if size > _LARGEST_FRAME:
                raise WorkerError({self.index: "its reply was garbled; does a login script print in the background?"})
            content = self._read(size)
            if kind == wire.ERROR:
                raise WorkerError({self.index: str(json.loads(content))})
            yield kind, content
            if kind == wire.RESULT:
                return

    def result(self) -> Any:
        return next(json.loads(content) for kind, content in self.frames() if kind == wire.RESULT)

    def _read(self, size: int) -> bytes:
        content = self._from_agent.read(size)
        if len(content) < size:
            raise self._ended_early()
        return content

    def finish(self) -> None:
        """Wait for a plain command to succeed."""
        self.hang_up()
        if self._process.wait() != 0:
            raise self._ended_early()

    def _ended_early(self) -> Exception:
        self.hang_up()
        status = self._process.wait()
        self._complaints.seek(0)
        complaint = self._complaints.read(1 << 16).decode(errors="replace").strip()
        if status == AGENT_MISSING:
            return AgentMissing()
        if self._expired:
            return Unreachable({self.index: "the request timed out"})
        if status == 255 or status < 0:
            return Unreachable({self.index: complaint})
        return WorkerError({self.index: (complaint.splitlines() or [f"its shell exited with {status}"])[-1]})
