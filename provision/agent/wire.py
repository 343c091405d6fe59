"""Replies: a greeting, then frames of one kind byte, a four-byte length and that many bytes."""

from __future__ import annotations

import json
import struct
from typing import BinaryIO

GREETING = b"\0tpuvm-agent\n"  # what a login script printed before this is not ours
HEADER = struct.Struct(">cI")
RESULT, ERROR, READY, STDOUT, STDERR, EXIT, DATA = b"R", b"E", b"Y", b"1", b"2", b"X", b"D"


class Failure(Exception):
    """Something to tell the user, in a sentence."""


class Channel:
    def __init__(self, incoming: BinaryIO, outgoing: BinaryIO) -> None:
        self.incoming = incoming
        self._outgoing = outgoing
        outgoing.write(GREETING)

    def send(self, kind: bytes, content: bytes = b"") -> None:
        self._outgoing.write(HEADER.pack(kind, len(content)))
        self._outgoing.write(content)
        self._outgoing.flush()

    def send_json(self, kind: bytes, value: object) -> None:
        self.send(kind, json.dumps(value).encode())
