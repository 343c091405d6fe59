"""Observe what Google does not document, for the report of `test_google.py`. A probe reports; it passes no verdict."""

import contextlib
import contextvars
import socket
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from provision.cloud import transport
from provision.cloud.client import Cloud
from provision.cloud.tpu_api.client import TpuClient
from provision.errors import TpuvmError
from provision.polling import polls

CALL_SECONDS = 60
_OPERATION_SECONDS = 900
PREEMPTION_SECONDS = 420


class Probe:
    """Plain calls about one node, so that the replies are seen as Google sends them."""

    def __init__(self, cloud: Cloud, zone: str, name: str) -> None:
        self._zone, self._name = zone, name
        self._client = TpuClient(cloud.project, cloud.caller.credentials, cloud.config)
        self._session = transport.authorized_session(cloud.caller.credentials, cloud.config)
        self._ssh_port = cloud.config.ssh_port
        self._root = (cloud.config.endpoint("tpu") or "https://tpu.googleapis.com").rstrip("/")
        self._parent = f"projects/{cloud.project}/locations/{zone}"
        self._node = f"{self._parent}/nodes/{name}"

    def _call(self, method: str, path: str, body: Any = None, *, version: str = "v2") -> Any:
        try:
            return self._session.request(
                method, f"{self._root}/{version}/{path}", json=body, timeout=CALL_SECONDS
            ).json()
        except (OSError, ValueError) as error:
            return {"error": {"status": "NO_ANSWER", "message": type(error).__name__}}

    def _operate(self, method: str, path: str, body: Any, *, version: str = "v2") -> str | None:
        """Google's refusal, or None if the operation succeeded."""
        operation = self._call(method, path, body, version=version)
        for _ in polls(_OPERATION_SECONDS):
            if refusal := refusal_in(operation):
                return refusal
            if operation.get("done"):
                return None
            operation = self._call("GET", operation["name"])
        return "the operation did not end"

    def _state(self) -> str:
        node = self._call("GET", self._node)
        return str(node.get("state") or node.get("error", {}).get("status"))

    def _host_key(self) -> str:
        reply = self._call("POST", f"{self._node}:getGuestAttributes", {})
        if refusal := refusal_in(reply):
            return refusal
        for worker in reply.get("guestAttributes", [])[:1]:
            for item in worker.get("queryValue", {}).get("items", []):
                if item.get("key") == "ssh-ed25519":
                    return f"a key that ends in {item.get('value', '')[-8:]}"
        return "no key"

    def watching_host_keys(self, report: list[str]) -> contextlib.AbstractContextManager[None]:
        return watching(lambda: f"node {self._state()}; guest attributes: {self._host_key()}", report)

    def marks(self) -> list[str]:
        request = self._call("GET", f"{self._parent}/queuedResources/{self._name}")
        asked = request.get("tpu", {}).get("nodeSpec", [{}])[0].get("node", {})
        lines = ["# What a queued slice shows once it is ACTIVE"]
        for what, node in (("request", asked), ("node", self._call("GET", self._node))):
            shown = [f"{field} {'shown' if node.get(field) else 'hidden'}" for field in ("labels", "metadata", "tags")]
            lines.append(f"{what}: {', '.join(shown)}")
        return [*lines, f"request: createTime {'shown' if request.get('createTime') else 'hidden'}"]

    def update_when_stopped(self) -> list[str]:
        metadata = {**self._call("GET", self._node).get("metadata", {}), "tpuvm-probe": "1"}
        state = self._state()
        refusal = self._operate("PATCH", f"{self._node}?updateMask=metadata", {"metadata": metadata})
        return ["# PATCH on a stopped node", f"{state}: {refusal or 'accepted'}"]

    def preemption(self) -> list[str]:
        title = "# A spot node after a simulated maintenance event"
        worker = self._call("GET", self._node).get("networkEndpoints", [{}])[0]
        address = worker.get("accessConfig", {}).get("externalIp")
        reply = self._call("POST", f"{self._node}:simulateMaintenanceEvent", {}, version="v2alpha1")
        if refusal := refusal_in(reply):
            return [title, refusal]
        timeline = Timeline()
        for _ in polls(PREEMPTION_SECONDS, first=1, longest=3):
            state = self._state()
            timeline.note(f"node {state}; SSH {ssh_state(address, self._ssh_port)}")
            if state in ("PREEMPTED", "TERMINATED", "STOPPED", "NOT_FOUND"):
                break
        return [title, *timeline.lines, f"its operations: {self._operations()}"]

    def _operations(self) -> str:
        try:
            return ", ".join(self._client.operation_verbs(self._zone, self._name)) or "none listed"
        except TpuvmError as error:
            return error.message


@contextlib.contextmanager
def watching(look: Callable[[], str], report: list[str]) -> Iterator[None]:
    """`up` accepts only a served key that was published, so its success shows that the two agree."""
    timeline, done = Timeline(), threading.Event()

    def watch() -> None:
        while True:
            is_last = done.is_set()
            timeline.note(look())
            if is_last:
                return
            done.wait(2)

    thread = threading.Thread(target=contextvars.copy_context().run, args=(watch,), daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join(2 * CALL_SECONDS)
        report += ["# Host keys during `up`", *timeline.lines, ""]


class Timeline:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._started, self._last = time.monotonic(), ""

    def note(self, text: str) -> None:
        if text != self._last:
            self._last = text
            self.lines.append(f"{time.monotonic() - self._started:4.0f} s  {text}")


def refusal_in(reply: Any) -> str | None:
    error = reply.get("error")
    return f"{error.get('status', error.get('code'))}: {error.get('message')}" if error else None


def ssh_state(address: str | None, port: int) -> str:
    if address is None:
        return "not tried, as there is no external address"
    try:
        with socket.create_connection((address, port), timeout=3) as connection:
            return "answers" if connection.recv(4) == b"SSH-" else "is silent"
    except OSError:
        return "is silent"
