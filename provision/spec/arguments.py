"""Assignments, durations and choices of workers, as they are typed. Nothing here needs the schema."""

import re
from collections.abc import Iterable

from provision.errors import BadInput, shown


def parse_assignments(pairs: Iterable[str], flag: str) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise BadInput(f"{flag} takes NAME=VALUE, not {shown(pair)}")
    return {name: value for name, _, value in (pair.partition("=") for pair in pairs)}


def parse_duration(given: str) -> float:
    """Return the duration in seconds."""
    text = given.strip().lower().replace(" ", "")
    if text not in ("0", "off", "none", "never") and not re.fullmatch(r"(\d{1,7}(\.\d+)?[smhd])+", text, re.ASCII):
        raise BadInput(f"{shown(given)} is not a duration: give its unit, as in 90s, 30m, 6h or 2d")
    units = {"s": 1, "m": 60, "h": 3600, "d": 86400}
    return sum(float(number) * units[unit] for number, unit in re.findall(r"([\d.]+)([smhd])", text))


def parse_workers(text: str, count: int) -> list[int]:
    """gcloud's forms: `0`, `1,4`, `1-3`, `all`."""
    if text.strip().lower() == "all":
        return list(range(count))
    chosen: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,6})(?:-([0-9]{1,6}))?\s*", part)
        if match is None or int(match[1]) > int(match[2] or match[1]):
            raise BadInput(f"--worker takes 0, 1,4, 1-3 or all, not {shown(text)}")
        last = int(match[2] or match[1])
        if last >= count:
            have = "only worker 0" if count == 1 else f"workers 0-{count - 1}"
            raise BadInput(f"there is no worker {last}: the slice has {have}")
        chosen.update(range(int(match[1]), last + 1))
    return sorted(chosen)
