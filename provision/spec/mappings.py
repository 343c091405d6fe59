"""Read a YAML file that a person typed. Every value stays text, so `3.10` and `no` mean what they say."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from provision.errors import BadInput, shown
from provision.spec.documents import read_limited

_MAX_VALUES = 20_000
_MAX_DEPTH = 12


def read_mapping(path: Path) -> dict[str, Any]:
    """The file's top-level keys, in lower case, without those left empty."""
    events = yaml.parse(read_limited(path), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    try:
        documents = [document for document in _Builder(path, events).documents() if document is not None]
    except yaml.MarkedYAMLError as error:
        mark = error.context_mark or error.problem_mark
        line = f", line {mark.line + 1}" if mark else ""
        hint = (
            "use plain spaces (no tabs or no-break spaces), leave out Markdown's ``` lines, "
            "and put quotes around a value that holds `: ` or {region}, or starts with a symbol"
        )
        raise BadInput(f"{path}{line}: not valid YAML: {error.problem}", hint=hint) from error
    except yaml.YAMLError as error:
        raise BadInput(f"{path} is not UTF-8 text", hint="save it as UTF-8") from error
    if len(documents) > 1:
        raise BadInput(f"{path} holds {len(documents)} documents", hint="remove the `---` between them")
    if documents and not isinstance(documents[0], dict):
        raise BadInput(f"{path} must hold `key: value` lines, with a space after each colon")
    mapping: dict[str, Any] = {}
    for key, value in documents[0].items() if documents else ():
        if (normal := key.strip().lower().replace("-", "_")) in mapping:
            raise BadInput(f"{path}: the key {shown(key)} is given twice", hint="keep one of them")
        mapping[normal] = value
    return {key: value for key, value in mapping.items() if value is not None}


class _Builder:
    """Builds values from the parser's events, and stops early at runaway aliases or nesting."""

    def __init__(self, path: Path, events: Iterator[Any]) -> None:
        self._path = path
        self._events = events
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._weight = 0

    def documents(self) -> Iterator[Any]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                yield self._value(next(self._events), 0)

    def _problem(self, event: Any, text: str) -> BadInput:
        return BadInput(f"{self._path}, line {event.start_mark.line + 1}: {text}")

    def _value(self, event: Any, depth: int) -> Any:
        before = self._weight
        if depth > _MAX_DEPTH:
            raise self._problem(event, f"values are nested more than {_MAX_DEPTH} deep; flatten them")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._problem(event, f"the alias *{event.anchor} has no anchor; quote a value that starts with *")
            value, weight = self._anchors[str(event.anchor)]
        elif isinstance(event, yaml.ScalarEvent):
            value = None if not event.style and event.value in ("", "~", "null") else event.value
            weight = 1 + len(event.value) // 100
        elif isinstance(event, yaml.SequenceStartEvent):
            value, weight = [self._value(item, depth + 1) for item in self._until(yaml.SequenceEndEvent)], 1
        else:
            value, weight = self._mapping(depth), 1
        self._weight += weight
        if self._weight > _MAX_VALUES:
            raise self._problem(event, f"more than {_MAX_VALUES:,} values, counting what aliases repeat; remove some")
        if event.anchor and not isinstance(event, yaml.AliasEvent):
            self._anchors[event.anchor] = value, self._weight - before
        return value

    def _until(self, end: type) -> Iterator[Any]:
        while not isinstance(event := next(self._events), end):
            yield event

    def _mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for event in self._until(yaml.MappingEndEvent):
            key = self._value(event, depth + 1)
            if not isinstance(key, str):
                raise self._problem(event, "a key must be plain text; put quotes around a value that starts with {")
            if key in mapping:
                raise self._problem(event, f"the key {shown(key)} is given twice; keep one of them")
            mapping[key] = self._value(next(self._events), depth + 1)
        merged = mapping.pop("<<") if isinstance(mapping.get("<<"), dict) else {}
        return {**merged, **mapping}
