"""Observe what Google does not document about TPUs on Compute Engine, for the report of `test_google.py`."""

import contextlib
import uuid
from typing import Any

from google_probes import CALL_SECONDS, PREEMPTION_SECONDS, Timeline, refusal_in, ssh_state, watching

from provision.cloud import transport
from provision.cloud.client import Cloud
from provision.cloud.gce import names
from provision.cloud.gce.client import Json, last_part, metadata_of
from provision.polling import polls

_ENDED = ("TERMINATED", "STOPPED", "absent")


class ComputeProbe:
    """Plain calls about one slice, so that the replies are seen as Google sends them."""

    def __init__(self, cloud: Cloud, zone: str, name: str, *, workers: int) -> None:
        self._session = transport.authorized_session(cloud.caller.credentials, cloud.config)
        self._ssh_port = cloud.config.ssh_port
        root = (cloud.config.endpoint("compute") or "https://compute.googleapis.com").partition("/compute/")[0]
        self._zone = f"{root.rstrip('/')}/compute/v1/projects/{cloud.project}/zones/{zone}"
        self._name, self._is_pod = name, workers > 1
        numbered = [f"{names.worker_base(name)}-{number:03d}" for number in range(1, workers + 1)]
        self._vms = numbered if self._is_pod else [name]
        self._first = f"instances/{self._vms[0]}"

    def _call(self, method: str, path: str, body: Json | None = None, **query: str) -> Any:
        try:
            url = f"{self._zone}/{path}"
            return self._session.request(method, url, json=body, params=query, timeout=CALL_SECONDS).json()
        except (OSError, ValueError) as error:
            return {"error": {"status": "NO_ANSWER", "message": type(error).__name__}}

    def _status(self) -> str:
        vm = self._call("GET", self._first)
        return "absent" if vm.get("error", {}).get("code") == 404 else refusal_in(vm) or str(vm.get("status"))

    def is_absent(self) -> bool:
        return self._status() == "absent"

    def _group(self) -> str:
        if not self._is_pod:
            return ""
        group = self._call("GET", f"{names.GROUPS}/{self._name}")
        if "error" in group:
            return "no group; "
        status = group.get("status", {})
        topology = (status.get("appliedAcceleratorTopologies") or [{}])[0].get("state", "without a state")
        check = status.get("bulkInstanceOperation", {}).get("lastProgressCheck", {})
        places = {"error.errors": check.get("error", {}).get("errors", []), "errors": check.get("errors", [])}
        reasons = "".join(f", {one.get('code')} in {place}" for place, errors in places.items() for one in errors)
        return f"group of {group.get('targetSize')} {topology}{reasons}; "

    def _host_key(self) -> str:
        reply = self._call("GET", f"{self._first}/getGuestAttributes", queryPath="hostkeys/")
        if "error" in reply:
            return f"refused with {reply['error'].get('code')}"
        keys = {item.get("key"): item.get("value", "") for item in reply.get("queryValue", {}).get("items", [])}
        return f"a key that ends in {keys['ssh-ed25519'][-8:]}" if "ssh-ed25519" in keys else "no key"

    def watching_host_keys(self, report: list[str]) -> contextlib.AbstractContextManager[None]:
        return watching(lambda: f"{self._group()}VM {self._status()}; guest attributes: {self._host_key()}", report)

    def instances(self) -> list[str]:
        lines = ["# What the API shows of each VM"]
        for name in self._vms:
            vm = self._call("GET", f"instances/{name}")
            number = metadata_of(vm).get("agent-worker-number", "hidden")
            ends = vm.get("resourceStatus", {}).get("scheduling", {}).get("terminationTimestamp", "hidden")
            times = f"lastStartTimestamp {vm.get('lastStartTimestamp', 'hidden')}, terminationTimestamp {ends}"
            lines.append(f"{name}: {refusal_in(vm) or f'agent-worker-number {number}, {times}'}")
        return [*lines, "", "# A change that is sent twice with one requestId", self._repeated_request()]

    def _repeated_request(self) -> str:
        vm, request_id = self._call("GET", self._first), str(uuid.uuid4())
        unchanged = {"labels": vm.get("labels", {}), "labelFingerprint": vm.get("labelFingerprint")}
        first, second = (
            self._call("POST", f"{self._first}/setLabels", unchanged, requestId=request_id) for _ in range(2)
        )
        verdict = "the same operation" if first.get("name") == second.get("name") else "a new operation"
        return refusal_in(first) or refusal_in(second) or verdict

    def preemption(self) -> list[str]:
        title = "# A spot slice after a simulated maintenance event on its first VM"
        interface = (self._call("GET", self._first).get("networkInterfaces") or [{}])[0]
        address = (interface.get("accessConfigs") or [{}])[0].get("natIP")
        if refusal := refusal_in(self._call("POST", f"{self._first}/simulateMaintenanceEvent")):
            return [title, refusal]
        timeline = Timeline()
        for _ in polls(PREEMPTION_SECONDS, first=1, longest=3):
            status = self._status()
            timeline.note(f"{self._group()}VM {status}; SSH {ssh_state(address, self._ssh_port)}")
            if status in _ENDED:
                break
        return [title, *timeline.lines, f"its operations: {self._operations()}"]

    def _operations(self) -> str:
        reply = self._call("GET", "operations", filter=f'targetLink eq ".*/{self._name}.*"')
        listed = sorted(reply.get("items", []), key=lambda operation: operation.get("insertTime", ""))
        seen = [f"{one.get('operationType')} of {last_part(one.get('targetLink', ''))}" for one in listed]
        return refusal_in(reply) or ", ".join(seen) or "none listed"
