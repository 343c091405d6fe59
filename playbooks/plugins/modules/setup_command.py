#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = """
module: setup_command
short_description: Run a shell command once for each command and environment
description: Its output stays on the worker in C(.tpuvm/setup.log), since it may hold secrets.
options:
  command: {description: The command for bash., type: str, required: true}
  workdir: {description: Where in the home to run it., type: str, default: ""}
"""

import hashlib
import os
import subprocess
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.worker import Failure, answer, exclusive, home, ours, read, tail, write


def run_once(module: AnsibleModule) -> dict[str, Any]:
    command, marker = module.params["command"], ours("setup.done")
    digest = hashlib.sha256(f"{os.path.realpath(ours('env'))}\n{command}".encode()).hexdigest()
    if module.check_mode:
        return {"changed": read(marker) != digest}
    with exclusive("setup"):
        if read(marker) == digest:
            return {"changed": False}
        write(marker, "started")
        write(ours("setup.sh"), f'. "$HOME/.tpuvm/activate.sh"; set -e; {command}\n', mode=0o600)
        with open(os.open(ours("setup.log"), os.O_RDWR | os.O_CREAT | os.O_TRUNC, 0o600), "r+b") as log:
            argv = ["bash", "--norc", ours("setup.sh")]
            status = subprocess.call(
                argv, cwd=home(module.params["workdir"]), stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
            log.seek(max(0, log.seek(0, os.SEEK_END) - 8192))
            ending = tail(log.read().decode(errors="replace"))
        if status != 0:
            raise Failure(f"it exited with {status}; all its output is in ~/.tpuvm/setup.log there\n{ending}".strip())
        write(marker, digest)
    return {"changed": True}


if __name__ == "__main__":
    ARGUMENTS = {"command": {"type": "str", "required": True}, "workdir": {"type": "str", "default": ""}}
    answer(AnsibleModule(ARGUMENTS, supports_check_mode=True), run_once)
