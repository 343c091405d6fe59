"""A name's binding: the cloud, project and zone of its last `up`. It outlives `down`."""

import dataclasses
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from provision.errors import TpuvmError
from provision.state import home

FORMAT = 1


@dataclass(frozen=True)
class Binding:
    name: str
    local: bool
    project: str
    zone: str
    config: str | None = None
    workdir: str | None = None
    flags: dict[str, Any] = field(default_factory=dict)  # settings given as flags, so that they need no repeating
    client_variables: dict[str, str] | None = None  # the environment's, so that `run` need not ask


def slice_folder(name: str) -> Path:
    return home.folder("slices", name)


def all_names() -> list[str]:
    return sorted(path.parent.name for path in home.path("slices").glob("*/binding.json"))


def load(name: str) -> Binding | None:
    path = home.path("slices", name, "binding.json")
    try:
        stored = json.loads(path.read_text())
        if stored.pop("format") > FORMAT:
            raise TpuvmError(f"{path} was written by a newer tpuvm", hint="upgrade tpuvm")
        return Binding(**stored)
    except FileNotFoundError:
        return None
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        # Guessing could send a local name to Google.
        raise TpuvmError(f"{path} is damaged", hint="delete it, and give --local or --project once more") from error


def save(binding: Binding) -> None:
    text = json.dumps({"format": FORMAT, **dataclasses.asdict(binding)}, indent=2)
    home.write_atomically(slice_folder(binding.name) / "binding.json", text + "\n")
