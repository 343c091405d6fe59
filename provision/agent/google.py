"""Calls to Google with the worker's own service account."""

from __future__ import annotations

import json
import os
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterable
from http.client import HTTPException
from typing import Any

from .wire import ErrorCode, Failure

_RETRY_PAUSES = (1, 3)
PASSING_STATUSES = (0, 408, 429, 500, 502, 503, 504)  # Another try may work. 0 is for no answer.
# Compute Engine gives these passing refusals the status of a lasting one, 403 or 400.
_STATUS_BY_REASON = {"rateLimitExceeded": 429, "userRateLimitExceeded": 429, "resourceNotReady": 503}


class Refused(Failure):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message, ErrorCode.GOOGLE_REFUSED)
        self.status = status


def _refusal(error: urllib.error.HTTPError) -> Refused:
    try:
        details = json.load(error)["error"]
        said, reason = details["message"], (details.get("errors") or [{}])[0].get("reason")
    except (ValueError, KeyError, TypeError):
        said, reason = error.reason, ""
    return Refused(f"{said} ({error.code})", _STATUS_BY_REASON.get(reason, error.code))


def _open(request: urllib.request.Request) -> bytes:
    nearby = request.host.startswith(("metadata.", "127.", "169.254."))
    without_proxy = [urllib.request.ProxyHandler({})] if nearby else []
    opener = urllib.request.build_opener(*without_proxy)
    try:
        with opener.open(request, timeout=60) as reply:
            return bytes(reply.read())
    except urllib.error.HTTPError as error:
        raise _refusal(error) from error
    except (OSError, HTTPException) as error:
        raise Refused(f"{request.host} did not answer: {error}") from error


def metadata(path: str) -> str:
    host = os.environ.get("GCE_METADATA_HOST", "metadata.google.internal")
    url = f"http://{host}/computeMetadata/v1/instance/{path}"
    return _open(urllib.request.Request(url, headers={"Metadata-Flavor": "Google"})).decode()


def authorization() -> dict[str, str]:
    return {"Authorization": f"Bearer {json.loads(metadata('service-accounts/default/token'))['access_token']}"}


def call(method: str, url: str, body: bytes | None = None, kind: str = "application/json") -> Any:
    request = urllib.request.Request(url, body, {**authorization(), "Content-Type": kind}, method=method)
    return json.loads(_open(request) or b"{}")


def call_without_login(url: str) -> bytes:
    return _open(urllib.request.Request(url))


def upload(url: str, chunks: Iterable[bytes], size: int, kind: str) -> None:
    """POST a body of a known size without holding it in memory."""
    headers = {**authorization(), "Content-Type": kind, "Content-Length": str(size)}
    _open(urllib.request.Request(url, chunks, headers, method="POST"))


def with_retries(write: Callable[[], None]) -> None:
    for pause in _RETRY_PAUSES:
        try:
            return write()
        except Refused as error:
            if error.status not in PASSING_STATUSES:
                raise
        time.sleep(pause)
    write()
