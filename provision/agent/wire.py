"""A greeting, a request of one line, then frames of one kind byte, a four-byte length and that many bytes."""

from __future__ import annotations

import json
import select
import struct
from typing import Any, BinaryIO

GREETING = b"\0tpuvm-agent\n"  # what a login script printed before this is not ours
HEADER = struct.Struct(">cI")
RESULT, ERROR, READY, STDOUT, STDERR, EXIT, DATA, ENTRY = b"R", b"E", b"Y", b"1", b"2", b"X", b"D", b"N"
WAITING = b"W"  # Its content names the process that the request waits for, and is null once that wait is over.


def request(
    verb: str,
    arguments: dict[str, Any],
    parcel: str | None = None,
    *,
    report_waits: bool = False,
    read_timeout: float | None = None,
) -> bytes:
    """With a `read_timeout`, the agent gives up if what follows the request stops coming for that long."""
    options = {"parcel": parcel, "report_waits": report_waits, "read_timeout": read_timeout}
    return json.dumps({"verb": verb, "arguments": arguments, **options}).encode() + b"\n"


class Failure(Exception):
    """Something to tell the user, in a sentence."""


class Channel:
    def __init__(self, incoming: BinaryIO, outgoing: BinaryIO) -> None:
        self.incoming = incoming
        self._outgoing = outgoing
        outgoing.write(GREETING)
        outgoing.flush()

    def send(self, kind: bytes, content: bytes = b"") -> None:
        self._outgoing.write(HEADER.pack(kind, len(content)) + content)
        self._outgoing.flush()

    def send_json(self, kind: bytes, value: object) -> None:
        self.send(kind, json.dumps(value).encode())

    def hung_up(self, within: float) -> bool:
        """Wait that long, unless the other end goes first. For verbs that take nothing after their request."""
        return bool(select.select([self.incoming], [], [], within)[0])
