"""How `run` and `sync` grow with workers, files and output; the agent at rest; and `doctor --log` on 1 GB."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Iterable
from pathlib import Path

from stage import commit, cost_of, edit, shell, side_by_side, staged, write_tree

from provision.agent.processes import all_ids, descendants
from provision.localcloud.control import LocalCloud

AS_ON_A_MAC = "ulimit -Sn 256; "
REST_SECONDS = 40


def megabytes(pids: Iterable[int]) -> float:
    total = 0
    for pid in pids:
        with contextlib.suppress(OSError, IndexError):
            total += int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0])
    return total / 1000


def peak(line: str) -> float:
    """Measure the peak memory of the laptop's side, including ssh's shared connections."""
    most = 0.0
    with subprocess.Popen(["bash", "-c", line], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            most = max(most, megabytes(descendants()))
            time.sleep(0.1)
    if process.returncode:
        raise SystemExit(f"{line} failed")
    return most


def by_workers(sizes: list[int]) -> None:
    print(
        "| Workers | `run -- true`, s | Sync an edit, s | Spread of start times, s | Peak, MB |\n|---|---|---|---|---|"
    )
    for workers in sizes:
        shell(f"{AS_ON_A_MAC}tpuvm up lab --type v3-{8 * workers}")
        lines = [f"{AS_ON_A_MAC}tpuvm run lab -- true", f"{AS_ON_A_MAC}tpuvm sync lab"]
        run, sync = side_by_side(lines, 5, edit)
        starts = [float(line.split()[-1]) for line in shell("tpuvm run lab -- date +%s.%N").splitlines()]
        edit()
        most = max(map(peak, lines))
        print(
            f"| {workers} | {run.wall:.2f} | {sync.wall:.2f} | {max(starts) - min(starts):.2f} | {most:.0f} |",
            flush=True,
        )
        shell("tpuvm down lab --yes")


def at_rest(cloud: LocalCloud) -> None:
    marker = f"TPUVM_SYSTEM_ROOT={cloud.steer('inspect')['workers']['lab'][0]['root']}\0".encode()

    def ours() -> list[int]:
        found = []
        for pid in all_ids():
            with contextlib.suppress(OSError):
                if (
                    marker in Path(f"/proc/{pid}/environ").read_bytes()
                    and "sleep" not in Path(f"/proc/{pid}/comm").read_text()
                ):
                    found.append(pid)
        return found

    def ticks(pids: list[int]) -> int:
        return sum(
            sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15])) for pid in pids
        )

    print("\n| tpuvm on worker 0 of 4 | Processes | MB | Share of a core |\n|---|---|---|---|")
    for state, line in (("With deadlines", "true"), ("And a quiet detached job", "tpuvm run lab -d -- sleep 999")):
        shell(line)
        time.sleep(3)
        before = ticks(pids := ours())
        time.sleep(REST_SECONDS)
        share = (ticks(pids) - before) / os.sysconf("SC_CLK_TCK") / REST_SECONDS
        print(f"| {state} | {len(pids)} | {megabytes(pids):.0f} | {share:.2%} |", flush=True)
    shell("tpuvm cancel lab")


def by_files() -> None:
    print("\n| Files, on 4 workers | First sync of the new ones, s | Sync an edit, s |\n|---|---|---|")
    for total, more in ((5000, 5000), (50_000, 45_000)):
        write_tree(more, 1000, f"more{total}")
        commit()
        first, (again,) = cost_of("tpuvm sync lab"), side_by_side(["tpuvm sync lab"], 5, edit)
        print(f"| {total:,} | {first.wall:.2f} | {again.wall:.2f} |", flush=True)


def floods() -> None:
    steps = "seq -f 'step %.0f  loss 0.1234  tokens/s 81234  learning rate 3e-4' 99999999"
    shell(f"{steps} | head -c 1G > ../large.log; head -c 100M ../large.log > ../small.log")
    print("\n| Work | Wall, s | Peak, MB |\n|---|---|---|")
    for work, line in (
        ("`run`, one worker prints 1 GB of lines", f"tpuvm run lab --worker 0 -- cat {Path('../large.log').resolve()}"),
        ("`doctor --log`, 100 MB", "tpuvm doctor --log ../small.log"),
        ("`doctor --log`, 1 GB", "tpuvm doctor --log ../large.log"),
    ):
        started, most = time.monotonic(), peak(line)
        print(f"| {work} | {time.monotonic() - started:.1f} | {most:.0f} |", flush=True)


def main() -> None:
    with staged() as cloud:
        write_tree(20, 1000)
        commit()
        by_workers([int(word) for word in sys.argv[1:]] or [32, 256])
        shell("tpuvm up lab --type v3-32 --idle-timeout 30m --max-lifetime 12h")
        at_rest(cloud)
        by_files()
        floods()


if __name__ == "__main__":
    main()
