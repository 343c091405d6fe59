"""Try a bucket as the VM's service account. gcsfuse names no account, and mounts for writing without the right to."""

from __future__ import annotations

import contextlib
import json
import urllib.error
import urllib.request
from http.client import HTTPException
from typing import Any
from urllib.parse import urlencode

from .gcsfuse import METADATA_HOST, split_address
from .worker import Failure

_GOOGLE = "https://storage.googleapis.com"


def _account(key: str) -> str:
    url = f"http://{METADATA_HOST}/computeMetadata/v1/instance/service-accounts/default/{key}"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(url, headers={"Metadata-Flavor": "Google"}), timeout=20) as reply:
        return str(reply.read().decode())


def _call(method: str, url: str, token: str) -> Any:
    body = None if method == "GET" else b""
    request = urllib.request.Request(url, body, {"Authorization": f"Bearer {token}"}, method=method)
    with urllib.request.urlopen(request, timeout=30) as reply:
        return reply.headers


def _try_bucket(entry: dict[str, Any], endpoint: str, token: str) -> None:
    bucket, prefix = split_address(entry["bucket"])
    folder = f"{prefix}/" if prefix else ""
    _call("GET", f"{endpoint}/storage/v1/b/{bucket}/o?{urlencode({'prefix': folder, 'maxResults': 1})}", token)
    if not entry["read_only"]:
        # An upload that is begun and cancelled proves the right, and writes nothing.
        query = urlencode({"uploadType": "resumable", "name": f"{folder}.tpuvm-probe"})
        session = _call("POST", f"{endpoint}/upload/storage/v1/b/{bucket}/o?{query}", token)["Location"]
        with contextlib.suppress(OSError, HTTPException):  # Success is the status 499.
            _call("DELETE", session, token)


def require_rights(entry: dict[str, Any], endpoint: str) -> None:
    """Only a clear refusal fails. Any other trouble is left for gcsfuse to retry or report."""
    try:
        account, token = _account("email"), json.loads(_account("token"))["access_token"]
    except (OSError, HTTPException):
        return
    bucket = split_address(entry["bucket"])[0]
    try:
        _try_bucket(entry, endpoint or _GOOGLE, token)
    except urllib.error.HTTPError as error:
        if error.code == 404:
            raise Failure(f"there is no bucket gs://{bucket} to mount on {entry['mount']}") from error
        if error.code == 403:
            verb, role = ("read", "objectViewer") if entry["read_only"] else ("write to", "objectUser")
            raise Failure(
                f"the workers' service account {account} may not {verb} {entry['bucket']}. To grant it: gcloud storage "
                f"buckets add-iam-policy-binding gs://{bucket} --member serviceAccount:{account} "
                f"--role roles/storage.{role}\nIf it has that role, check the VM's `scopes`."
            ) from error
    except (OSError, HTTPException):
        return
