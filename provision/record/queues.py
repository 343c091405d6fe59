"""A queue's table in `outputs`, for when its controller is gone. Each queue of a name has a file of its own."""

import json
import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal

from provision.errors import TpuvmError
from provision.events import Events
from provision.record.fields import ExitCode, Id, Index, Number, Stored, Word
from provision.record.place import Place, read_document, read_each
from provision.record.variables import masked

_LARGEST_TABLE = 64 << 20


class _Row(Stored):
    id: Id
    state: Word
    exit_code: ExitCode | None
    attempts: Index
    variables: dict[str, str]
    slice: Word | None
    outputs: str | None
    command: str | None = None
    reason: str | None = None


class _Table(Stored):
    format: Literal[1]
    written: Number
    jobs: list[_Row]


def _folder(name: str, owner: str) -> str:
    return f"tpuvm-queues/{name}/{owner}"


def write(
    place: Place, name: str, owner: str, queue_id: str, rows: Sequence[Mapping[str, Any]], events: Events
) -> bool:
    """Whether it was written. A failure is only reported, since the jobs matter more than their table."""
    jobs = [{**row, "variables": masked(row["variables"])} for row in rows]
    table = {"format": 1, "written": time.time(), "jobs": jobs}
    try:
        place.write(f"{_folder(name, owner)}/{queue_id}.json", json.dumps(table).encode())
    except TpuvmError as error:
        events.warning(f"The queue's table could not be recorded: {error.message}")
        return False
    return True


def close(place: Place, name: str, owner: str, queue_id: str, reason: str, events: Events) -> None:
    """Show the unfinished jobs as cancelled, for a queue that was ended without its controller."""
    tables = read_each(place, [f"{_folder(name, owner)}/{queue_id}.json"], partial(_read_table, place), Events())
    rows = [row.model_dump(exclude_unset=True) for table in tables for row in table.jobs]
    unfinished = [row for row in rows if row["state"] in ("queued", "running")]
    for row in unfinished:
        row.update(state="cancelled", reason=reason)
    if unfinished:
        write(place, name, owner, queue_id, rows, events)


def _read_table(place: Place, key: str) -> _Table:
    return read_document(place, key, lambda content: _Table.model_validate(json.loads(content)), _LARGEST_TABLE)


def read(place: Place, name: str, owner: str, events: Events) -> list[dict[str, Any]]:
    """The rows of all this owner's queues of that name, oldest first."""
    keys = [key for key in place.keys(_folder(name, owner)) if key.endswith(".json")]
    tables = sorted(read_each(place, keys, partial(_read_table, place), events), key=lambda table: table.written)
    return [row.model_dump(exclude_unset=True) for table in tables for row in table.jobs]
