"""Ask a job's profiler server for a trace."""

from __future__ import annotations

import os
import shutil
import socket
import subprocess
import time

from . import metrics
from .files import ours
from .wire import Channel, Failure


def trace(channel: Channel, port: int, seconds: float, session: str) -> str:
    """Have the job write a trace, and tell in which folder."""
    if not metrics.is_listening(port):
        raise Failure(f"nothing listens on port {port}")
    command, variables = metrics.script("capture_trace.py")
    folder = ours("traces")
    for old in sorted(os.listdir(folder))[:-5] if os.path.isdir(folder) else ():
        shutil.rmtree(os.path.join(folder, old), ignore_errors=True)
    arguments = [str(port), str(seconds), folder, session, socket.gethostname()]
    started = time.monotonic()
    done = subprocess.run([*command, *arguments], env=variables, capture_output=True, text=True, errors="replace")
    if done.returncode or not os.path.isdir(os.path.join(folder, session)):
        said = (done.stderr.strip().splitlines() or [f"it wrote nothing in {time.monotonic() - started:.0f} s"])[-1]
        raise Failure(f"the profiler on port {port} gave no trace: {said}")
    return os.path.join(folder, session)
