"""Read one request, and answer it in frames."""

from __future__ import annotations

import contextlib
import importlib
import json
import sys
from typing import BinaryIO

from . import locks
from .files import ours
from .wire import ERROR, RESULT, WAITING, Channel, Failure


def answer(incoming: BinaryIO, outgoing: BinaryIO) -> None:
    """What follows the request's line is its payload, unless it names a parcel that is here already."""
    with contextlib.suppress(ConnectionError):  # the laptop has gone
        channel = Channel(incoming, outgoing)
        line = incoming.readline()
        if not line.endswith(b"\n"):
            return
        request = json.loads(line)
        module, _, function = request["verb"].partition(".")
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
    answer(sys.stdin.buffer, sys.stdout.buffer)
