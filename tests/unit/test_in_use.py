"""The decisions behind `idle_timeout` and `--then`: what is work, how long to wait, and what is enforced."""

import json
from unittest import mock

import pytest

from provision.agent import google
from provision.agent.jobs import then
from provision.agent.protocol.worker import TryRights
from provision.agent.watchdog import activity, logins, own_slice, own_slice_tpu_api
from provision.agent.watchdog import loop as watchdog
from provision.agent.watchdog import service as watchdog_service
from provision.agent.watchdog.logins import Process, Usage
from provision.localcloud.gce.errors import ComputeRefusal
from provision.slices.deadlines import Deadlines
from provision.workers import enforcement
from tests.support.mock_google import mock_google

MB = 1 << 20
NODE = "projects/p/locations/z/nodes/lab"


@pytest.mark.parametrize(
    ("usage", "interactive", "working"),
    [
        pytest.param(Usage(), False, False, id="asleep"),
        pytest.param(Usage(cpu_seconds=0.05, read=40_000), False, False, id="a loop that polls"),
        pytest.param(Usage(written=800, writes=100), False, False, id="an event loop that wakes itself"),
        pytest.param(Usage(written=19, writes=5), False, False, id="a loop that wakes by pipe and by eventfd"),
        pytest.param(Usage(written=30, writes=10), False, True, id="a log of short lines"),
        pytest.param(Usage(written=3000, writes=10, written_to_disk=4096), True, False, id="a status bar"),
        pytest.param(Usage(cpu_seconds=2), True, True, id="computing"),
        pytest.param(Usage(read=20 * MB), True, True, id="an upload"),
        pytest.param(Usage(written=MB, writes=50), True, True, id="a download"),
        pytest.param(Usage(written=300, writes=10), False, True, id="a slow scraper"),
        pytest.param(Usage(written=2, writes=1, written_to_disk=4096), False, True, id="a slow writer"),
    ],
)
def test_what_counts_as_work(usage, interactive, working):
    process = Process(pid=1, started=0, terminal=0, is_shell=False, interactive=interactive, usage=usage)
    assert activity.is_working(Usage(), process, seconds=10) is working


@pytest.mark.parametrize(("parent", "is_shell"), [(b"sshd: me\0", True), (b"python3\0-I\0-S\0tpuvm\0", False)])
def test_a_jobs_command_is_not_taken_for_a_shell(monkeypatch, parent, is_shell):
    files = {
        "/proc/7/stat": b"7 (sleep) S 6 7 7 0" + b" 0" * 20,
        "/proc/7/environ": b"SSH_CONNECTION=1\0",
        "/proc/6/cmdline": parent,
    }
    monkeypatch.delenv("TPUVM_SYSTEM_ROOT", raising=False)
    monkeypatch.setattr(logins, "all_ids", lambda: [7])
    monkeypatch.setattr(logins, "read_bytes", lambda path: files.get(path, b""))
    assert [process.is_shell for process in logins.user_processes()] == [is_shell]


@pytest.mark.parametrize(
    ("looks", "acts_at"),
    [
        ({5: []}, 5),
        ({5: ["shell"], 99: ["shell"], 100: ["shell"]}, 100),
        ({5: ["silent"], 50: ["unsaved"], 100: ["silent", "unsaved"]}, 100),
        ({5: ["shell"], 10: []}, 10),
        ({5: ["chip"], 5000: ["job", "shell"], 5005: []}, 5005),
        ({5: ["shell"], 90: ["typing"], 150: ["shell"], 190: ["shell"]}, 190),
        ({5: ["process"], 10: [], 15: ["process"], 20: [], 35: []}, 35),
    ],
)
def test_only_real_work_holds_then_off_without_limit(looks, acts_at):
    countdown = then.Countdown(longest_wait=100, now=0)
    over = [now for now, kinds in looks.items() if countdown.is_over([{"kind": kind} for kind in kinds], now)]
    assert over == [acts_at]


class World:
    """One worker, with a clock and a TPU API that the test controls."""

    hides_metadata = False
    addresses = ("10.0.0.1",)

    def __init__(self, monkeypatch, folder):
        self.now, self.state, self.deleted, self.settings = 1000.0, "READY", False, None
        monkeypatch.setenv("TPUVM_SYSTEM_ROOT", str(folder))
        monkeypatch.setattr(watchdog.time, "time", lambda: self.now)
        monkeypatch.setattr(google, "metadata", self._metadata)
        monkeypatch.setattr(own_slice_tpu_api, "call", self._tpu)

    def boot(self, **deadlines):
        self.settings = self.announced = Deadlines(nodes=[NODE], **deadlines).to_stored()
        self.watchdog = watchdog.Watchdog(self.settings)

    def deletes_at(self, now):
        self.now = now
        self.watchdog.check()
        return self.deleted

    def _metadata(self, key):
        return "10.0.0.1" if key.endswith("/ip") else f"# tpuvm-deadlines {json.dumps(self.announced)}"

    def _tpu(self, method, name, body=None):
        self.deleted |= method == "DELETE"
        script = f"#!/bin/bash\n# tpuvm-deadlines {json.dumps(self.settings)}\n"
        return {
            "state": self.state,
            "createTime": "1970-01-01T00:00:00Z",
            "networkEndpoints": [{"ipAddress": address} for address in self.addresses],
            "metadata": {} if self.hides_metadata else {"startup-script": script},
        }


@pytest.fixture
def world(monkeypatch, tmp_path):
    return World(monkeypatch, tmp_path)


@pytest.mark.parametrize(("timeout", "allowed"), [(600, 600), (60, 300)])
def test_the_idle_clock_starts_at_ready(world, timeout, allowed):
    world.state = "CREATING"
    world.boot(idle_timeout=timeout)
    assert not world.deletes_at(4000)
    world.state = "READY"
    assert not world.deletes_at(5000) and not world.deletes_at(5000 + allowed - 1)
    assert world.deletes_at(5000 + allowed)


def test_a_lifetime_that_google_enforces_too_ends_a_minute_early(world):
    world.boot(max_lifetime=3600, lead=60)
    assert not world.deletes_at(3539) and world.deletes_at(3541)


@pytest.mark.parametrize(
    ("uses", "peer_answer", "deletes"),
    [
        pytest.param([], b"9000", True, id="all idle"),
        pytest.param([{"kind": activity.IDLE_SHELL}], b"9000", False, id="a shell"),
        pytest.param([], b"10", False, id="another worker is busy"),
        pytest.param([], TimeoutError(), False, id="another worker does not answer"),
    ],
)
def test_a_pod_is_idle_only_if_every_worker_says_so(world, monkeypatch, uses, peer_answer, deletes):
    sockets = mock.MagicMock()
    sockets.create_connection.return_value.__enter__.return_value.recv.side_effect = [peer_answer]
    monkeypatch.setattr(watchdog, "socket", sockets)
    monkeypatch.setattr(watchdog, "threading", mock.Mock())
    monkeypatch.setattr(activity.Monitor, "uses", lambda self: uses)
    world.addresses = ("10.0.0.1", "10.0.0.2")
    world.boot(idle_timeout=600)
    assert not world.deletes_at(1000)
    assert world.deletes_at(5000) is deletes


@pytest.mark.parametrize("renewed", [False, True])
def test_a_slice_that_boots_past_its_lifetime_has_time_to_get_a_new_one(world, renewed):
    world.boot(max_lifetime=2000)
    assert not world.deletes_at(1000)
    world.boot(max_lifetime=2000)
    assert not world.deletes_at(9000) and not world.deletes_at(9299)
    if renewed:
        world.settings = {**world.settings, "since": 9100}  # and the metadata server lags behind
        with pytest.raises(watchdog.Superseded):
            world.deletes_at(9301)
        assert not world.deleted
    else:
        assert world.deletes_at(9301)


def test_a_slice_that_is_shown_without_its_metadata_keeps_its_deadlines(world):
    world.hides_metadata = True
    world.boot(max_lifetime=500)
    assert world.deletes_at(1000)


def test_the_check_of_rights_erases_no_hidden_labels(monkeypatch):
    api = mock.Mock(side_effect=[{"description": "ours"}, {"done": True}])
    monkeypatch.setattr(own_slice_tpu_api, "call", api)
    assert own_slice.try_rights(None, TryRights(plan={"nodes": [NODE]})) == ""
    api.assert_called_with("PATCH", f"{NODE}?updateMask=description", {"description": "ours"})


def test_a_log_that_cannot_be_written_does_not_keep_the_slice(world, tmp_path):
    (tmp_path / "var/lib/tpuvm/warden.log").mkdir(parents=True)
    world.boot(max_lifetime=500)
    assert world.deletes_at(1000)


@pytest.mark.parametrize("api", ["TPU", "COMPUTE"])
def test_the_watchdog_of_a_local_slice_is_never_left_to_ask_google(monkeypatch, api):
    monkeypatch.setenv(f"CLOUDSDK_API_ENDPOINT_OVERRIDES_{api}", "http://127.0.0.1:9/")
    assert f"CLOUDSDK_API_ENDPOINT_OVERRIDES_{api}=http://127.0.0.1:9/" in watchdog_service.unit_text()


def test_the_unit_restarts_the_watchdog_with_the_workers_variables(monkeypatch):
    monkeypatch.setenv("GCE_METADATA_HOST", '127.0.0.1:9/a%b"c')
    lines = watchdog_service.unit_text().splitlines()
    assert "Restart=always" in lines and "StartLimitIntervalSec=0" in lines
    assert any(line.startswith('Environment="GCE_METADATA_HOST=127.0.0.1:9/a%%b\\"c"') for line in lines)


BOTH = Deadlines(idle_timeout=60, max_lifetime=600, nodes=[NODE])
RUNNING = {"state": "running", "settings": BOTH.to_stored(), "problem": None, "refusal": None}
DENIED = {**RUNNING, "refusal": {"status": 403, "message": "Permission denied"}}
STALLED, OUTDATED = {**RUNNING, "state": "stalled"}, {**RUNNING, "settings": {}}
IDLE, ALL = ["idle_timeout"], ["idle_timeout", "max_lifetime"]


@pytest.mark.parametrize(
    ("reports", "unenforced", "said"),
    [
        ({0: RUNNING, 1: RUNNING}, [], ""),
        ({0: RUNNING, 1: {**RUNNING, "state": "missing"}}, IDLE, "on worker 1 the watchdog is not running"),
        ({0: RUNNING}, IDLE, "on worker 1 the watchdog cannot be asked"),
        ({0: STALLED, 1: STALLED}, ALL, "on workers 0-1 the watchdog is suspended"),
        ({0: OUTDATED, 1: OUTDATED}, ALL, "other deadlines"),
        ({0: {**RUNNING, "problem": "Address in use"}, 1: RUNNING}, IDLE, "Address in use"),
        ({0: DENIED, 1: RUNNING}, ALL, "service account"),
    ],
)
def test_only_what_workers_enforce_is_promised(reports, unenforced, said):
    found = enforcement.judge(BOTH, reports, [0, 1])
    assert found.unenforced(BOTH) == unenforced
    assert said in "".join(found.problems) and bool(found.problems) == bool(said)


def test_a_short_outage_is_not_taken_for_missing_rights(monkeypatch):
    slept = []

    class ThroughOutage:
        def rewrite_unchanged(self):
            if sum(slept) < 50:
                raise own_slice.google.Refused("The service is currently unavailable. (503)", 503)
            return ""

    monkeypatch.setattr(own_slice, "from_plan", lambda plan: ThroughOutage())
    monkeypatch.setattr(own_slice.time, "sleep", slept.append)
    assert own_slice.try_rights(None, TryRights(plan={"nodes": [NODE]})) == ""


@pytest.mark.parametrize(
    ("reason", "is_waited_out"),
    [("rateLimitExceeded", True), ("resourceNotReady", True), ("internalError", True), ("forbidden", False)],
)
def test_compute_engines_passing_refusals_are_not_taken_for_missing_rights(monkeypatch, reason, is_waited_out):
    refused = ComputeRefusal(reason, "No.")
    with mock_google() as server:
        server.replies = [(refused.http_code, refused.as_reply())]

        class ThisSlice:
            def rewrite_unchanged(self):
                own_slice.google.call_without_login(server.url)
                return ""

        monkeypatch.setattr(own_slice, "from_plan", lambda plan: ThisSlice())
        monkeypatch.setattr(own_slice.time, "sleep", lambda seconds: None)
        assert own_slice.try_rights(None, TryRights(plan={"nodes": [NODE]})) == ("" if is_waited_out else "No. (403)")
