"""How the command line and the Python API come by a target, and by the local cloud if it is bound to that."""

import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from provision.context.target import Target
from provision.errors import BadInput, TpuvmError
from provision.events import Events
from provision.polling import Wait, WaitReporter
from provision.spec import gcloud
from provision.state import home
from provision.text import format_duration, format_list, format_workers

if TYPE_CHECKING:
    from provision.localcloud.control import LocalCloud

_ENDPOINT = "CLOUDSDK_API_ENDPOINT_OVERRIDES_TPU"


def _points_at_local_cloud() -> bool:
    if _ENDPOINT not in os.environ:
        return False
    from provision.localcloud import control

    running = control.find(home.path("local"))
    return running is not None and os.environ[_ENDPOINT] == running.url


def local_cloud() -> "LocalCloud":
    from provision.localcloud import control

    try:
        with Wait("the local cloud to answer"):
            return control.start(home.folder("local"))
    except control.LocalCloudError as error:
        raise TpuvmError(str(error)) from error


def _local_settings() -> dict[str, str]:
    cloud, storage = local_cloud(), "CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE"
    for name in ("no_proxy", "NO_PROXY"):
        if "127.0.0.1" not in os.environ.get(name, "").split(","):
            os.environ[name] = ",".join(filter(None, [os.environ.get(name), "127.0.0.1"]))
    return {**cloud.settings(), storage: os.environ.get(storage) or cloud.url}  # so not even a bucket is Google's


def describe_waits(waits: list[Wait], now: float) -> str:
    """Workers that are waited for alike are named together."""
    alike: dict[str, list[Wait]] = {}
    for wait in waits:
        alike.setdefault(wait.what, []).append(wait)
    parts = []
    for what, group in alike.items():
        workers = {wait.worker for wait in group if wait.worker is not None}
        subject = f"{format_workers(workers)} {what}" if workers else what
        parts.append(f"{subject} ({format_duration(now - min(wait.since for wait in group))})")
    return f"Waiting for {format_list(parts, most=3, between='; ')}."


def open_target(
    name: str | None, config: Path | None, flags: dict[str, Any], local: bool, yes: bool, events: Events,
    start_local: bool = True, despite_config: bool = False,
) -> Target:  # fmt: skip
    """From here on, this thread's settings point at the target's cloud, and its slow waits go to `events`."""
    WaitReporter(lambda waits: events.waiting(describe_waits(waits, time.monotonic()))).install()
    exported = _points_at_local_cloud()
    gcloud.overlay.set({})
    target = (Target.locate_despite_config if despite_config else Target.locate)(
        name, config, flags, local or exported, events
    )
    target.yes = yes
    if exported and not local and target.displaced and not target.displaced.local and "project" not in flags:
        raise BadInput(
            f"{target.name!r} is bound to the project {target.displaced.project}, "
            "and this shell points at the local cloud",
            hint="open a shell without `tpuvm local env`, or add --local if you mean the local cloud",
        )
    if target.local and start_local:
        gcloud.overlay.set(_local_settings())
    return target
