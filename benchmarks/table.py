"""The Markdown table that `make bench` prints: each figure beside its baseline and its goal."""

from typing import Literal, NamedTuple

from meter import Cost


class Goal(NamedTuple):
    measure: Literal["wall", "cpu"]
    # tpuvm is at least this many times faster, or takes at most this many as long.
    bound: Literal["at least", "at most"]
    times: float


_WORDS = {
    ("wall", "at least"): "times faster",
    ("wall", "at most"): "times as long",
    ("cpu", "at least"): "times less CPU",
    ("cpu", "at most"): "times the CPU",
}


def _print(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def header() -> None:
    _print("Work", "Baseline", "tpuvm: wall / CPU, s", "Baseline: wall / CPU, s", "Result", "Goal")
    print("|" + "---|" * 6)


def _seconds(cost: Cost) -> str:
    return f"{cost.wall:.2f} / {cost.cpu:.2f}"


def _verdict(goal: str, *, is_met: bool) -> str:
    return f"{goal}: {'met' if is_met else '**missed**'}"


def compared(work: str, baseline: str, ours: Cost, theirs: Cost, goal: Goal | None = None) -> None:
    measure, bound, times = goal or Goal("wall", "at least" if ours.wall < theirs.wall else "at most", 0)
    ratio = getattr(ours, measure) / getattr(theirs, measure)
    if bound == "at least":
        ratio = 1 / ratio
    is_met = ratio >= times if bound == "at least" else ratio <= times
    wanted = "faster" if (bound, times) == ("at least", 1) else f"{bound} {times:g}"
    verdict = _verdict(wanted, is_met=is_met) if goal else "none"
    if bound == "at least" and ratio < 1:  # "0.5 times faster" would read as a gain.
        bound, ratio = "at most", 1 / ratio
    _print(work, baseline, _seconds(ours), _seconds(theirs), f"{ratio:.1f} {_WORDS[measure, bound]}", verdict)


def counted(work: str, ours: Cost | None, amount: float, unit: str, at_most: float | None = None) -> None:
    verdict = _verdict(f"at most {at_most:g}", is_met=amount <= at_most) if at_most else "none"
    _print(work, "", _seconds(ours) if ours else "", "", f"{amount:.3g} {unit}", verdict)
