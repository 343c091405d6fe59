"""All the workers of a slice, each behind one reused connection."""

import functools
import hashlib
import json
import resource
import shlex
import subprocess
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from provision.resources import PACKAGE
from provision.ssh import routes
from provision.ssh.failures import Unreachable, WorkerError
from provision.ssh.routes import Route
from provision.ssh.session import AGENT_MISSING, AgentMissing, Session
from provision.state.keys import require_openssh

T = TypeVar("T")
CALL_SECONDS = 120
_AT_ONCE = 64

# TPUVM_BARE keeps the login's environment and secrets away from our own commands.
_START = f"""\
import os, sys
sys.path.insert(0, os.path.join(os.environ["HOME"], ".tpuvm/agent", sys.argv[1]))
os.path.isdir(sys.path[0]) or sys.exit({AGENT_MISSING})
from tpuvm_agent.__main__ import main
main()"""
_INSTALL = """\
import json, os, shutil, sys, tempfile
top = os.path.join(os.environ["HOME"], ".tpuvm")
os.makedirs(top, 0o700, True), os.makedirs(top + "/agent", 0o700, True)
draft = tempfile.mkdtemp(dir=top + "/agent")
os.mkdir(draft + "/tpuvm_agent")
for name, text in json.load(sys.stdin).items():
    with open(os.path.join(draft, "tpuvm_agent", name), "w") as file: file.write(text)
try: os.rename(draft, os.path.join(top, "agent", sys.argv[1]))
except OSError: shutil.rmtree(draft)"""


@functools.cache
def _agent() -> tuple[str, bytes]:
    sources = json.dumps({path.name: path.read_text() for path in sorted(PACKAGE.glob("agent/*.py"))}).encode()
    return hashlib.sha256(sources).hexdigest()[:16], sources


class Fleet:
    def __init__(self, name: str, route: Route) -> None:
        require_openssh()
        self.name = name
        self.route = route
        self.config = routes.config_path(name)
        self.indexes = list(range(len(route.hosts)))
        self._open: set[Session] = set()
        routes.prepare_sockets()
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 256 + 8 * len(route.hosts)  # a Mac starts at 256
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))

    def alias(self, index: int) -> str:
        return routes.alias(self.name, index)

    def ssh(self, index: int, options: Sequence[str] = (), command: str | None = None) -> list[str]:
        return ["ssh", "-F", str(self.config), *options, "--", self.alias(index), *([command] if command else [])]

    def _python(self, index: int, program: str, timeout: float | None) -> Session:
        command = "TPUVM_BARE=1 exec " + shlex.join(["python3", "-I", "-S", "-c", program, _agent()[0]])
        return Session(index, self.ssh(index, ["-T"], command), timeout)

    def begin(self, index: int, verb: str, arguments: dict[str, Any], timeout: float | None = CALL_SECONDS) -> Session:
        session = self._python(index, _START, timeout)
        session.send([json.dumps({"verb": verb, "arguments": arguments}).encode() + b"\n"])
        return session

    def with_agent(self, index: int, attempt: Callable[[], T]) -> T:
        """Make the attempt. If the agent is not there, so that nothing ran, install it and try again."""
        try:
            return attempt()
        except AgentMissing:
            with self._python(index, _INSTALL, CALL_SECONDS) as session:
                session.send([_agent()[1]])
                session.finish()
            return attempt()

    def call(
        self,
        index: int,
        verb: str,
        payload: Callable[[], Iterable[bytes]] = tuple,
        timeout: float = CALL_SECONDS,
        **arguments: Any,
    ) -> Any:
        def attempt() -> Any:
            with self.begin(index, verb, arguments, timeout) as session:
                self._open.add(session)
                try:
                    session.send(payload())
                    session.hang_up()
                    return session.result()
                finally:
                    self._open.discard(session)

        return self.with_agent(index, attempt)

    def each(self, work: Callable[[int], T], indexes: Iterable[int] | None = None) -> dict[int, T]:
        """Do the work for every worker at once. All of it is finished before any failure is raised."""
        chosen = self.indexes if indexes is None else list(indexes)
        if self.route.tunnel and len(chosen) > 1 and not routes.socket_path(self.route, 0).exists():
            self.call(0, "state.ping")  # or each would open a tunnel of its own
        pool = ThreadPoolExecutor(_AT_ONCE)
        try:
            futures = {index: pool.submit(work, index) for index in chosen}
            errors = [error for future in futures.values() if (error := future.exception())]
        except KeyboardInterrupt:
            for session in list(self._open):
                session.abandon()
            raise
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        for error in errors:
            if not isinstance(error, WorkerError):
                raise error
        if lost := {i: text for e in errors if isinstance(e, Unreachable) for i, text in e.complaints.items()}:
            raise Unreachable(lost)
        if reasons := {i: text for e in errors if isinstance(e, WorkerError) for i, text in e.reasons.items()}:
            raise WorkerError(reasons)
        return {index: future.result() for index, future in futures.items()}

    def close(self, indexes: Iterable[int] | None = None) -> None:
        """Use these workers' connections no more. A job that another command runs over one of them goes on."""
        for index in reversed(self.indexes) if indexes is None else indexes:
            if (socket := routes.socket_path(self.route, index)).exists():
                subprocess.run(self.ssh(index, ["-O", "stop"]), capture_output=True, timeout=30, check=False)
                socket.unlink(missing_ok=True)


def disconnect(name: str) -> None:
    """Close a name's connections and forget its addresses and keys."""
    if route := routes.load(name):
        Fleet(name, route).close()
    routes.forget(name)
