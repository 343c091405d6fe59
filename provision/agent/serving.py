"""Read one request, and answer it in frames."""

from __future__ import annotations

import contextlib
import importlib
import io
import json
import os
import select
import sys
from typing import Any, BinaryIO

from . import locks
from .files import ours
from .wire import ERROR, RESULT, WAITING, Channel, Failure


class _TimedReader(io.RawIOBase):
    """A laptop that is suspended keeps its connection open, and must not keep a lock or the slice with it."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self.timeout: float | None = None

    def fileno(self) -> int:
        return self._descriptor

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not select.select([self._descriptor], [], [], self.timeout)[0]:
            raise Failure(f"gave up after {self.timeout:.0f} s without a word from tpuvm; was it suspended?")
        return os.readv(self._descriptor, [buffer])


def answer(descriptor: int, outgoing: BinaryIO) -> None:
    """What follows the request's line is its payload, unless it names a parcel that is here already."""
    with contextlib.suppress(ConnectionError):  # the laptop has gone
        reader = _TimedReader(descriptor)
        incoming = io.BufferedReader(reader)
        channel = Channel(incoming, outgoing)
        line = incoming.readline()
        if not line.endswith(b"\n"):
            return
        request = json.loads(line)
        module, _, function = request["verb"].partition(".")
        reader.timeout = request.get("read_timeout")
        if request.get("report_waits"):
            locks.wait_listeners.append(lambda holder: channel.send_json(WAITING, holder))
        try:
            if request.get("parcel"):
                channel.incoming = open(ours("parcels", request["parcel"]), "rb")  # noqa: SIM115 (for life)
            handler = getattr(importlib.import_module(f".{module}", __package__), function)
            channel.send_json(RESULT, handler(channel, **request["arguments"]))
        except (Failure, OSError) as error:
            channel.send_json(ERROR, str(error))
        except Exception as error:
            channel.send_json(ERROR, f"tpuvm's agent has a bug in {request['verb']}: {type(error).__name__}: {error}")


def main() -> None:
    answer(sys.stdin.fileno(), sys.stdout.buffer)
