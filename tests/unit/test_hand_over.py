"""Work on its way to a controller in the cloud, with bad luck."""

import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import pytest

from provision.controller import create, handover, recoveries, vms
from provision.controller.queues import CloudQueue
from provision.errors import BadInput, TpuvmError
from provision.jobcontrol.recovery import watcher
from provision.jobcontrol.store import JobStore
from provision.record.place import location_of
from provision.spec.model import Spec
from provision.state import recoveries as marks
from provision.state.scratch import scratch_folder
from tests.unit.test_controller import ORDER, made

JOB = "20260101-000000-0001"


@pytest.fixture
def api(monkeypatch):
    api = mock.Mock()
    monkeypatch.setattr(vms, "api", lambda ctx: api)
    monkeypatch.setattr(vms, "remove", api.remove)
    return api


@pytest.fixture
def store():
    store = JobStore.of_slice("lab")
    store.reset()
    marks.folder("lab").set_pending(f"{JOB}-r1")
    return store


@pytest.mark.parametrize(("owner", "is_removed"), [("ada", True), ("bob", False)])
def test_a_failed_request_removes_only_the_users_own_vm(fake, api, owner, is_removed):
    api.get.return_value = made()
    ctx = fake.context(owner=owner)
    maker = create.Maker(ctx, mock.Mock())
    maker._order = ORDER
    handover._after_removal(ctx, maker, TpuvmError("failed"))
    assert api.remove.called is is_removed


@pytest.mark.parametrize(
    ("owner", "status", "is_removed"),
    [("ada", "RUNNING", True), ("ada", "TERMINATED", False), ("bob", "STOPPING", False)],
)
def test_only_the_users_own_finished_controller_is_deleted_to_make_room(fake, api, owner, status, is_removed):
    api.refresh.return_value = made(status=status)
    handover._await_deletion(fake.context(owner=owner), made())
    assert api.remove.called is is_removed


@pytest.mark.parametrize(("there", "stays_here"), [({"id": JOB}, False), ({"id": "other"}, True), (None, True)])
def test_a_job_that_a_controller_took_is_not_also_recovered_here(fake, store, monkeypatch, there, stays_here):
    monkeypatch.setattr(vms, "is_expected", lambda ctx: True)
    assert recoveries._may_have_one(fake.context())
    recoveries._job_of(fake.context(), SimpleNamespace(call=lambda request: there))
    assert bool(store.pending()) is stays_here


@pytest.mark.parametrize("is_handed_over", [True, False])
def test_a_background_watcher_makes_way_and_comes_back_after_a_failure(fake, store, monkeypatch, is_handed_over):
    script = (
        "from provision.jobcontrol.store import JobStore\n"
        "with JobStore.of_slice('lab').watcher_lock(None): print(flush=True); input()"
    )
    restart = mock.Mock()
    monkeypatch.setattr(watcher, "start_in_background", restart)
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        store.note_background_watcher(process.pid + 1)
        assert store.background_watcher() is None
        store.note_background_watcher(process.pid)
        with watcher.background_stopped(fake.context(), store), store.watcher_lock(BadInput("held")):
            if is_handed_over:
                store.discard()
    assert restart.called is not is_handed_over and store.background_watcher() is None


def test_secrets_that_a_killed_command_left_are_removed_and_those_in_use_are_not():
    script = (
        "import os; from provision.state.scratch import scratch_folder\n"
        "with scratch_folder() as path: (path / 'secrets.json').touch(); os._exit(0)"
    )
    with scratch_folder() as first:
        subprocess.run([sys.executable, "-c", script], check=True)
        parent = first.parent.parent
        assert list(parent.rglob("secrets.json"))
        with scratch_folder():
            assert first.exists() and not list(parent.rglob("secrets.json"))
    assert not list(parent.glob("tmp*"))


def test_a_controller_is_told_the_bucket_behind_a_mounted_outputs(fake, monkeypatch):
    spec = Spec.model_validate({"outputs": "/data/runs", "mounts": [{"bucket": "gs://b12/x", "mount": "/data"}]})
    assert location_of(spec) == "gs://b12/x/runs"
    sent = []
    monkeypatch.setattr(create, "feed", lambda fleet, command, write: sent.append(command))
    vm = replace(made(), internal_ip="10.0.0.9")
    create.install(fake.context(), mock.Mock(), vm, create.Wanted(create.Work.QUEUE, spec, [], 3600))
    assert '"outputs": "gs://b12/x/runs"' in sent[0]


def test_a_controller_that_a_killed_submit_never_set_up_has_no_work(fake, tmp_path, monkeypatch):
    fleet = SimpleNamespace(
        ssh=lambda worker, options, command: ["/bin/sh", "-c", command], env={"HOME": str(tmp_path)}
    )
    monkeypatch.setattr("provision.controller.session.reach", lambda ctx, vm, seconds: fleet)
    queue = CloudQueue(fake.context(), made())
    assert not queue.has_work()
    queue.close()
    (warning,) = fake.events.warnings
    assert "not set up yet" in warning and "tpuvm down lab" in warning
