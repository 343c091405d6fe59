"""`top`'s table. It fits 80 columns, and when rows must go those of troubled workers stay."""

import statistics
from collections.abc import Iterable
from typing import Any

from provision.cli.output.console import harmless
from provision.execution.metrics import HISTORY, Reading, stragglers
from provision.text import count, format_workers

Line = tuple[str, str]  # It holds the text and its style.
_BARS = "▁▂▃▄▅▆▇█"
_HBM_HISTORY = 5
_STRIP_WIDTH, _MOST_STRIPS = 64, 4
_NEARLY_FULL = 90  # This is a percentage of the host's memory or disk.
_ROW = "{:1}{:>4} {:>4} {:10} {:>11} {:5} {:>4} {:>4} {:>4}  {}"


def _bars(history: Iterable[float | None], width: int) -> str:
    marks = (" " if value is None else _BARS[min(7, max(0, int(value * 8 / 100)))] for value in list(history)[-width:])
    return "".join(marks).rjust(width)


def _share(sample: dict[str, Any], what: str) -> float:
    return float(100 * sample[f"{what}_used"] / sample[f"{what}_total"])


def _row(reading: Reading, lagging: bool) -> Line:
    if (sample := reading.sample) is None:
        return f"!{reading.worker:>4}  {harmless(reading.trouble)}", "bold red"
    duty, hbm, holders = reading.duty_cycle, reading.hbm, sample["holders"]
    memory, disk = _share(sample, "memory"), _share(sample, "disk")
    process = f"{holders[0]['pid']} {holders[0]['command']}"[: 19 if holders[1:] else 22] if holders else "-"
    absent = "…" if reading.waiting else "-"
    full = max(memory, disk) >= _NEARLY_FULL
    text = _ROW.format(
        "!" if lagging or full else "",
        reading.worker,
        absent if duty is None else f"{duty:.0f}%",
        _bars(reading.duty_history, HISTORY),
        f"{hbm[0] / 2**30:.1f}/{hbm[1] / 2**30:.0f}G" if hbm else absent,
        _bars(reading.hbm_history, _HBM_HISTORY),
        f"{sample['cpu']:.0f}%",
        f"{memory:.0f}%",
        f"{disk:.0f}%",
        harmless(process) + (f" +{len(holders) - 1}" if holders[1:] else ""),
    )
    return text, "bold red" if lagging else "yellow" if full else ""


def _strips(readings: list[Reading], lagging: set[int]) -> list[Line]:
    """One mark for each worker's duty cycle."""

    def mark(one: Reading) -> str:
        if one.sample is None or one.worker in lagging:
            return "!"
        return "…" if one.waiting else _bars([one.duty_cycle], 1).replace(" ", "-")

    parts = [readings[start : start + _STRIP_WIDTH] for start in range(0, len(readings), _STRIP_WIDTH)]
    return [(f"{f'{part[0].worker}-{part[-1].worker}':>10} {''.join(map(mark, part))}", "") for part in parts]


def table(title: str, readings: list[Reading], height: int | None = None) -> list[Line]:
    lagging = stragglers(readings)
    duties = [duty for reading in readings if (duty := reading.duty_cycle) is not None]
    chips = (
        f"duty cycle {min(duties):.0f}-{max(duties):.0f}%, median {statistics.median(duties):.0f}%" if duties else ""
    )
    head = [
        (f"{title}, {count(len(readings), 'worker')}: {chips or 'no reading from the chips'}", "bold"),
        (_ROW.format("", "W", "DUTY", "", "HBM", "", "CPU", "MEM", "DISK", "PROCESS"), "dim"),
    ]
    notes = dict.fromkeys(note for reading in readings if (note := (reading.sample or {}).get("note")))
    foot = [(f"! Lagging: {format_workers(lagging)}", "bold red")] if lagging else []
    if silent := [reading.worker for reading in readings if reading.sample is None]:
        foot.append((f"! Not answering: {format_workers(silent)}", "bold red"))
    if any(reading.waiting for reading in readings):
        foot.append(("… is a reading on its way. For the first, a worker installs tpu-info.", "dim"))
    foot += [(harmless(note), "yellow") for note in notes]
    if any(one.sample and not one.waiting and one.duty_cycle is None for one in readings) and not notes:
        foot.append(("- is no reading: libtpu gives one only while a workload runs.", "dim"))
    rows = [_row(reading, reading.worker in lagging) for reading in readings]
    if height and len(rows) > (room := height - len(head) - len(foot)):
        strips = _strips(readings, lagging) if len(readings) <= _STRIP_WIDTH * _MOST_STRIPS else []
        shown = sorted(rows, key=lambda row: not row[1])[: max(1, room - 1 - len(strips))]
        rows = [*shown, (f"  and {len(rows) - len(shown)} more; --once prints them all", "dim"), *strips]
    return [*head, *rows, *foot]
