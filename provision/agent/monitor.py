"""Figures for `top`, and traces for `profile`."""

from __future__ import annotations

import contextlib
import os
import shutil
import socket
import subprocess
import time

from . import chips, metrics
from .files import home, ours, read_bytes
from .wire import DATA, Channel, Failure


def _cpu_times() -> tuple[int, int]:
    """Ticks spent working, and in all."""
    ticks = list(map(int, read_bytes("/proc/stat").split(b"\n")[0].split()[1:9]))
    return sum(ticks) - ticks[3] - ticks[4], sum(ticks)


def watch(channel: Channel, interval: float) -> None:
    """Send a sample soon, and then at each interval until the laptop hangs up."""
    before, pause = _cpu_times(), 0.3
    with contextlib.closing(metrics.Reader()) as reader:
        while not channel.hung_up(pause):
            now, disk = _cpu_times(), shutil.disk_usage(home())
            memory = {line.split()[0]: int(line.split()[1]) << 10 for line in read_bytes("/proc/meminfo").splitlines()}
            try:
                devices, note = reader.read(), ""
            except Failure as error:
                devices, note = None, str(error)
            sample = {
                "devices": devices,
                "note": note,
                "cpu": round(100 * (now[0] - before[0]) / max(1, now[1] - before[1]), 1),
                "memory_used": memory[b"MemTotal:"] - memory[b"MemAvailable:"],
                "memory_total": memory[b"MemTotal:"],
                "disk_used": disk.used,
                "disk_total": disk.used + disk.free,
                "holders": chips.holders(),
            }
            channel.send_json(DATA, sample)
            before, pause = now, interval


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
