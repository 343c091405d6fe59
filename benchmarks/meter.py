"""CPU and memory of this process with everything that it started, the local cloud's workers included."""

import contextlib
import os
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from provision.agent.processes import descendants
from provision.events import Events

INSTALL_TASK = "install the environment"


@dataclass
class Cost:
    wall: float = 0
    cpu: float = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.wall + other.wall, self.cpu + other.cpu)


def _cpu_so_far() -> float:
    """Add up each process's CPU time and that of the children it has waited for. This process reaps ended orphans."""
    ticks, orphans = 0, Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
    for pid in {os.getpid(), *descendants(), *map(int, orphans)}:
        with contextlib.suppress(OSError):
            ticks += sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


class Meter(Events):
    """Adds up the cost of each phase."""

    def __init__(self) -> None:
        self.phases: dict[str, Cost] = defaultdict(Cost)
        self._begun: dict[str, Cost] = {}

    def _begin(self, title: str) -> None:
        self._begun[title] = Cost(time.monotonic(), _cpu_so_far())

    def _end(self, title: str) -> None:
        if begun := self._begun.pop(title, None):
            self.phases[title] += Cost(time.monotonic() - begun.wall, _cpu_so_far() - begun.cpu)

    @contextlib.contextmanager
    def phase(self, title: str) -> Iterator[None]:
        self._begin(title)
        yield
        self._end(title)
        self._end(INSTALL_TASK)  # This is the last task of its phase.

    def worker(self, index: int, text: str) -> None:
        if text == INSTALL_TASK:
            self._begin(text)


def peak_megabytes(command: list[str], cloud_pid: int) -> tuple[float, float]:
    """The highest summed PSS on the laptop's side (tpuvm, Ansible, ssh), and that of our agent on the worker."""
    laptop = agent = 0.0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None:
            sums = {"laptop": 0.0, "agent": 0.0, "other": 0.0}
            for pid in descendants():
                with contextlib.suppress(OSError, IndexError):
                    folder = Path(f"/proc/{pid}")
                    on_worker = b"TPUVM_SYSTEM_ROOT=" in (folder / "environ").read_bytes() or pid == cloud_pid
                    is_agent = b"tpuvm_agent" in (folder / "cmdline").read_bytes()
                    side = "laptop" if not on_worker else "agent" if is_agent else "other"
                    sums[side] += int((folder / "smaps_rollup").read_text().split("Pss:")[1].split()[0]) / 1000
            laptop, agent = max(laptop, sums["laptop"]), max(agent, sums["agent"])
            time.sleep(0.1)
        if process.returncode:
            raise SystemExit(process.communicate()[1])
    return laptop, agent
