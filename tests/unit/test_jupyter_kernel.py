"""What a kernel inherits from a Jupyter that was started before the last `up`."""

import json
import os
import subprocess

from provision.agent import jupyter


def test_a_new_kernel_lacks_what_a_later_up_took_away(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    server = jupyter.prepare(str(tmp_path), 8888, ["GIVEN"], has_lab=False)
    kernel = json.loads((tmp_path / ".tpuvm/services/jupyter/data/kernels/python3/kernel.json").read_text())["argv"]
    (tmp_path / ".tpuvm/activate.sh").write_text("export RATE=new\n")
    for name, script in (("jupyter-server", 'shift 7; exec "$@"'), ("python", 'echo "${SECRET-gone} $RATE $GIVEN"')):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    at_start = {**os.environ, "SECRET": "withdrawn", "RATE": "old", "GIVEN": "kept"}
    assert subprocess.check_output([*server, *kernel], env=at_start, text=True) == "gone new kept\n"
