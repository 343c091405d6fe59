"""What it costs to read a bucket from a zone."""

import functools
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class ReadPrice:
    """Dollars per GiB. The two differ where the catalog has only a range."""

    least: float
    most: float

    def __str__(self) -> str:
        return f"${self.least:.2f}{f' to ${self.most:.2f}' if self.most != self.least else ''} per GiB"


FREE = ReadPrice(0, 0)


@functools.cache
def _data() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("storage.toml").read_text())


def region_of(place: str) -> str:
    """The region of a zone. Any other location is returned as it is, in lower case."""
    return "-".join(place.lower().split("-")[:2])


def read_price(location: str, data_locations: Sequence[str], zone: str) -> ReadPrice | None:
    """None if the catalog does not know where the bucket or the zone is."""
    data, reader = _data(), region_of(zone)
    places = [region_of(place) for place in data_locations or data["dual_regions"].get(location.lower(), [location])]
    if reader in places:
        return FREE
    ends = {data["continents"].get(place.partition("-")[0]) for place in (places[0], reader)}
    if None in ends:
        return None
    for row in data["prices"]:
        if ends <= set(row.get("between", ())) or row.get("either", "") in ends:
            return ReadPrice(*row["dollars"])
    return ReadPrice(*data["elsewhere"])
