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
from .protocol import HANDLERS, ErrorCode
from .wire import RESULT, WAITING, Channel, Failure, code_of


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
            raise Failure(
                f"gave up after {self.timeout:.0f} s without a word from tpuvm; was it suspended?",
                ErrorCode.READ_TIMEOUT,
            )
        return os.readv(self._descriptor, [buffer])


def answer(descriptor: int, outgoing: BinaryIO) -> None:
    """What follows the request's line is its payload, unless it names a payload that is stored here already."""
    with contextlib.suppress(ConnectionError):  # The laptop has gone.
        reader = _TimedReader(descriptor)
        incoming = io.BufferedReader(reader)
        channel = Channel(incoming, outgoing)
        line = incoming.readline()
        if not line.endswith(b"\n"):
            return
        message = _from_verb(json.loads(line))
        reader.timeout = message["read_timeout"]
        if message["report_waits"]:
            locks.wait_listeners.append(lambda holder: channel.send_json(WAITING, holder))
        try:
            channel.send_json(RESULT, dispatch(channel, message))
        except Failure as error:
            channel.send_error(str(error), error.code)
        except OSError as error:
            channel.send_error(str(error), code_of(error))
        except Exception as error:
            text = f"tpuvm's agent has a bug in {message['request']}: {type(error).__name__}: {error}"
            channel.send_error(text, ErrorCode.BUG)


def dispatch(channel: Channel, message: dict[str, Any]) -> object:
    if message["stored_payload"]:
        channel.incoming = open(ours("parcels", message["stored_payload"]), "rb")  # noqa: SIM115 (the process ends)
    module = importlib.import_module(f".{message['handled_in']}", __package__)
    if message["request"] not in HANDLERS:
        return getattr(module, message.get("verb", "then.obstacles").partition(".")[2])(channel, **message["fields"])
    request_type, handler = HANDLERS[message["request"]]
    reply = handler(channel, request_type(**message["fields"]))
    if message.get("verb") == "resident.start":
        return list(dict(reply).values())  # type: ignore[call-overload]
    return reply


def _from_verb(message: dict[str, Any]) -> dict[str, Any]:
    """For callers that still send a string verb."""
    if "verb" not in message:
        return message
    module = message["verb"].partition(".")[0]
    moved = {"belongings": "user" + "_files", "parcels": "payloads", "running_jobs": "detached"}
    fields = {"fingerprints" if key == "prints" else key: value for key, value in message["arguments"].items()}
    name = _VERBS.get(message["verb"], message["verb"])
    return {
        **message,
        "request": name,
        "handled_in": moved.get(module, module),
        "fields": fields,
        "stored_payload": message["parcel"],
    }


_VERBS = {
    "state.survey": "GetSyncFacts",
    "code.listing": "ListCode",
    "code.preflight": "PreflightCode",
    "code.apply": "ApplyCode",
    "belongings.preflight": "PreflightUserFiles",
    "belongings.place": "PlaceUserFiles",
    "results.send": "SendResults",
    "parcels.store": "StorePayload",
    "parcels.fetch": "FetchPayload",
    "parcels.discard": "DiscardPayload",
    "state.ping": "Ping",
    "state.observe": "GetFacts",
    "state.stamp": "StampLayers",
    "resident.start": "StartResident",
    "presence.hold": "StayBusy",
    "locks.holders": "ListLockHolders",
    "peers.introduce": "IntroducePeers",
    "peers.probe": "ProbePeer",
    "controller.play": "RunPlaybook",
    "tools.install": "InstallTools",
    "watchdog_service.install": "InstallWatchdog",
    "watchdog_service.report": "CheckWatchdog",
    "own_slice.try_rights": "TryRights",
    "outputs.probe": "ProbeOutputs",
    "probes.examine": "GetHealthFacts",
    "repairs.remove_lock_file": "RemoveLockFile",
    "repairs.open_log_folder": "OpenLogFolder",
    "repairs.end_holder": "EndChipHolder",
    "repairs.condemn_environment": "InvalidateEnvironment",
    "ray.describe": "GetRayFacts",
    "ray.accepts": "ProbeRayHead",
    "ray.announce": "SetRayAddress",
    "pack.pack": "PackImage",
    "pack.upload": "UploadImage",
    "pack.download": "DownloadImage",
    "pack.discard": "DiscardImage",
    "unpack.unpack": "UnpackImage",
    "job.run": "RunCommand",
    "job.feed": "FeedInput",
    "job.cancel": "CancelCommand",
    "chips.tell": "ListChipHolders",
    "detached.start": "StartJob",
    "detached.listing": "ListJobs",
    "detached.log": "ReadLog",
    "detached.wait": "WaitForJob",
    "detached.end": "EndJob",
    "detached.quiet_for": "GetQuietTime",
    "running_jobs.listing": "ListRunningJobs",
    "then.first_look": "AwaitThen",
    "then.withdraw": "WithdrawThen",
    "then.pending": "ListPendingThens",
    "then.obstacles": "ListThenObstacles",
    "metrics.prepare": "PrepareMetrics",
    "monitor.watch": "WatchMetrics",
    "profiler.trace": "CaptureTrace",
}


def main() -> None:
    answer(sys.stdin.fileno(), sys.stdout.buffer)
