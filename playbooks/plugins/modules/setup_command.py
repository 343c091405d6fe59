#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = """
module: setup_command
short_description: Run a shell command once for each command and environment
description:
  - Its output stays on the worker in C(.tpuvm/setup.log), since it may hold secrets.
  - If an interrupted run left the same command running, this waits for it. A different command is ended.
options:
  command: {description: The command for bash., type: str, required: true}
  workdir: {description: Where in the home to run it., type: str, default: ""}
"""

import contextlib
import hashlib
import os
import signal
import subprocess
import sys
import time
from typing import IO, Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.worker import Failure, answer, exclusive, home, ours, read, tail, write

_GRACE_SECONDS = 5


def require_still_wanted(digest: str) -> None:
    if read(ours("setup.wanted")) != digest:
        raise Failure("a later run asked for another setup command or environment, so this one was ended")


def end_group(process: subprocess.Popen[bytes]) -> None:
    """End the command and all that it started with SIGTERM, and with SIGKILL after a grace period."""
    deadline = time.monotonic() + _GRACE_SECONDS
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGTERM)
        while time.monotonic() < deadline:
            time.sleep(0.05)
            process.poll()
            os.killpg(process.pid, 0)  # This raises once the group is empty.
        os.killpg(process.pid, signal.SIGKILL)


def run_script(workdir: str, log: IO[bytes], digest: str) -> int:
    """Return the command's exit status.

    It runs on if the laptop goes away, but is ended once another setup is asked for.
    """
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, frame: sys.exit(128 + received))
    argv = ["bash", "--norc", ours("setup.sh")]
    process = subprocess.Popen(
        argv, cwd=home(workdir), stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
    )
    try:
        while True:
            with contextlib.suppress(subprocess.TimeoutExpired):
                return process.wait(timeout=0.5)
            require_still_wanted(digest)
    except BaseException:
        end_group(process)
        raise


def run_once(module: AnsibleModule) -> dict[str, Any]:
    command, marker = module.params["command"], ours("setup.done")
    digest = hashlib.sha256(f"{os.path.realpath(ours('env'))}\n{command}".encode()).hexdigest()
    if module.check_mode:
        return {"changed": read(marker) != digest}
    write(ours("setup.wanted"), digest)
    with exclusive("setup"):
        require_still_wanted(digest)
        if read(marker) == digest:
            return {"changed": False}
        write(marker, "started")
        write(ours("setup.sh"), f'. "$HOME/.tpuvm/activate.sh"; set -e; {command}\n', mode=0o600)
        with open(os.open(ours("setup.log"), os.O_RDWR | os.O_CREAT | os.O_TRUNC, 0o600), "r+b") as log:
            status = run_script(module.params["workdir"], log, digest)
            log.seek(max(0, log.seek(0, os.SEEK_END) - 8192))
            ending = tail(log.read().decode(errors="replace"))
        if status != 0:
            raise Failure(f"it exited with {status}; all its output is in ~/.tpuvm/setup.log there\n{ending}".strip())
        write(marker, digest)
    return {"changed": True}


if __name__ == "__main__":
    ARGUMENTS = {"command": {"type": "str", "required": True}, "workdir": {"type": "str", "default": ""}}
    answer(AnsibleModule(ARGUMENTS, supports_check_mode=True), run_once)
