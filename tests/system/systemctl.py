#!/usr/bin/python3
"""Stands in for systemctl where no systemd runs: it carries out a mount's unit once. tests/vm has the real one."""

import os
import shlex
import subprocess
import sys
from pathlib import Path


def values(unit, key):
    lines = Path("/etc/systemd/system", unit).read_text().splitlines()
    return [line.partition("=")[2] for line in lines if line.startswith(f"{key}=")]


def carry_out(unit, *keys):
    variables = {"PATH": os.environ["PATH"], **dict(line.split("=", 1) for line in values(unit, "Environment"))}
    for line in (line for key in keys for line in values(unit, key)):
        words = shlex.split(line.lstrip("-").replace("%%", "%").replace("$$", "$"))
        with open("/tmp/units.log", "a") as log:
            if subprocess.run(words, env=variables, stdout=log, stderr=log).returncode and not line.startswith("-"):
                sys.exit(f"Job for {unit} failed.")


verb = sys.argv[1]
for name in (word for word in sys.argv if word.startswith("tpuvm-mount")):
    if verb in ("restart", "disable"):
        carry_out(name, "ExecStop", "ExecStopPost")
    if verb == "restart":
        carry_out(name, "ExecStartPre", "ExecStart")
