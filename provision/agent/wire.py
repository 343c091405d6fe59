"""A greeting, a request of one line, then frames of one kind byte, a four-byte length and that many bytes."""

from __future__ import annotations

import errno
import json
import select
import struct
from typing import Any, BinaryIO

from .protocol import ErrorCode, ErrorReply, Request

GREETING = b"\0tpuvm-agent\n"  # What a login script printed before this is not ours.
HEADER = struct.Struct(">cI")
RESULT, ERROR, READY, STDOUT, STDERR, EXIT, DATA, ENTRY = b"R", b"E", b"Y", b"1", b"2", b"X", b"D", b"N"
WAITING = b"W"  # Its content names the process that the request waits for, and is null once that wait is over.


def encode_request(
    request: Request[Any],
    *,
    stored_payload: str | None = None,
    report_waits: bool = False,
    read_timeout: float | None = None,
) -> bytes:
    """With a `read_timeout`, the agent gives up if what follows the request stops coming for that long."""
    message = {
        "request": type(request).__name__,
        "handled_in": request.handled_in,
        "fields": vars(request),
        "stored_payload": stored_payload,
        "report_waits": report_waits,
        "read_timeout": read_timeout,
    }
    return json.dumps(message).encode() + b"\n"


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
    """A request cannot be carried out. The message is for the user, and the code is for the program."""

    def __init__(self, message: str, code: ErrorCode = ErrorCode.OS_ERROR) -> None:
        super().__init__(message)
        self.code = code


def code_of(error: OSError) -> ErrorCode:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return ErrorCode.DISK_FULL
    if isinstance(error, PermissionError):
        return ErrorCode.PERMISSION_DENIED
    if isinstance(error, FileNotFoundError):
        return ErrorCode.NOT_FOUND
    return ErrorCode.OS_ERROR


def decode_error(content: bytes) -> Failure:
    """From the content of an ERROR frame."""
    reply: ErrorReply = json.loads(content)
    return Failure(reply["message"], ErrorCode(reply["code"]))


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

    def send_error(self, message: str, code: ErrorCode) -> None:
        self.send_json(ERROR, ErrorReply(code=code.value, message=message))

    def hung_up(self, within: float) -> bool:
        """Wait that long, unless the other end goes first. This is for requests that have no payload."""
        return bool(select.select([self.incoming], [], [], within)[0])
