"""What the modules share: the worker's folders, and careful writes and commands."""

from __future__ import annotations

import contextlib
import fcntl
import os
import subprocess
import time
from collections.abc import Iterator, Sequence
from typing import Any, Callable

_LOCK_WAIT_SECONDS = 1800


class Failure(Exception):
    pass


def home(*parts: str) -> str:
    """The home comes from HOME and never from `~`, which Ansible looks up in the account database."""
    return os.path.join(os.environ["HOME"], *parts)


def ours(*parts: str) -> str:
    return home(".tpuvm", *parts)


def read(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="surrogateescape", newline="") as file:
            return file.read()
    except FileNotFoundError:
        return ""


def write(path: str, text: str, mode: int = 0o644, check_mode: bool = False) -> bool:
    """Replace the file in one step, if it differs. True if it did."""
    if read(path) == text:
        return False
    if not check_mode:
        path = os.path.realpath(path)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        draft = f"{path}.tpuvm-draft"
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
            file.write(text.encode(errors="surrogateescape"))
        os.replace(draft, path)
    return True


@contextlib.contextmanager
def exclusive(name: str) -> Iterator[None]:
    """An interrupted run goes on here after the laptop has given up, so the next one waits for it."""
    os.makedirs(ours(), mode=0o700, exist_ok=True)
    with locked(ours(f"{name}.lock")):
        yield


@contextlib.contextmanager
def locked(path: str, timeout: float = _LOCK_WAIT_SECONDS) -> Iterator[None]:
    deadline = time.monotonic() + timeout
    with open(path, "a") as lock:
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    message = f"gave up waiting for {_lock_holder(path)}, which holds {path}; let it finish, or end it"
                    raise Failure(message) from None
                time.sleep(0.05)
        yield


def _lock_holder(path: str) -> str:
    status = os.stat(path)
    wanted = f"{os.major(status.st_dev):02x}:{os.minor(status.st_dev):02x}:{status.st_ino}"
    pids = [fields[4] for fields in map(str.split, read("/proc/locks").splitlines()) if fields[5] == wanted]
    return f"process {pids[0]}" if pids else "another process"


def attempt(argv: Sequence[str], cwd: str | None = None, **variables: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        argv,
        cwd=cwd,
        env={**os.environ, **variables},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )


def run(argv: Sequence[str], cwd: str | None = None, **variables: str) -> str:
    result = attempt(argv, cwd, **variables)
    if result.returncode != 0:
        raise Failure(tail(result.stderr or result.stdout) or f"{argv[0]} exited with {result.returncode}")
    return result.stdout


def tail(text: str, lines: int = 15) -> str:
    return "\n".join(text.strip().splitlines()[-lines:])


def uv_variables() -> dict[str, str]:
    variables = {"UV_PYTHON_INSTALL_DIR": ours("python"), "UV_NO_PROGRESS": "1", "UV_NO_WRAP": "1", "NO_COLOR": "1"}
    if "PIP_INDEX_URL" in os.environ and not {"UV_DEFAULT_INDEX", "UV_INDEX_URL"} & set(os.environ):
        variables["UV_INDEX_URL"] = os.environ["PIP_INDEX_URL"]
    return variables


def find_python(version: str) -> str | None:
    command = [ours("bin", "uv"), "python", "find", "--system", "--no-project", "--no-config", "--resolve-links"]
    result = attempt([*command, "--no-python-downloads", f"cpython@{version}"], None, **uv_variables())
    return result.stdout.strip() if result.returncode == 0 else None


def answer(module: Any, work: Callable[[Any], dict[str, Any]]) -> None:
    try:
        module.exit_json(**work(module))
    except (Failure, OSError) as error:
        module.fail_json(msg=str(error))
