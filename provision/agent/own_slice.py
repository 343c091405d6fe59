"""What a worker can do to its own slice. A node is named in full: `projects/P/locations/Z/nodes/N`."""

from __future__ import annotations

import time

from . import google
from .wire import Channel


def end(node: str, how: str) -> None:
    """`stop` it or take it `down`, and with it the queued request that would otherwise hold quota."""
    request = google.tpu("GET", node).get("queuedResource")
    if how == "stop":
        google.tpu("POST", f"{node}:stop", {})
    else:
        google.tpu("DELETE", f"{request}?force=true" if request else node)


def try_rights(channel: Channel, node: str) -> str:
    """Set its labels, or else its description, to what they are. Why that failed; nothing if it worked."""
    for pause in (1, 2, 4, 8, 0):
        try:
            found = google.tpu("GET", node)
            # Google may show a queued slice without the labels that it has, and writing none back would erase them.
            key = "labels" if found.get("labels") else "description"
            operation = google.tpu("PATCH", f"{node}?updateMask={key}", {key: found.get(key, "")})
            deadline = time.monotonic() + 90
            while not operation.get("done") and time.monotonic() < deadline:
                time.sleep(0.3)
                operation = google.tpu("GET", operation["name"])
            return str(operation.get("error", {}).get("message", ""))
        except google.Refused as error:
            refusal = str(error)
            if error.status not in (0, 409, 429, 503):
                break
            time.sleep(pause)
    return refusal
