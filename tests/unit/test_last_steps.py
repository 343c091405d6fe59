"""What a worker does before it deletes its slice, and that none of it holds the deletion off without bound."""

import os
import pwd
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pytest

from provision.agent import google
from provision.agent.jobs import then
from provision.agent.watchdog import activity, last_signal, login_agents, loop
from provision.slices.deadlines import Deadlines, guards_then
from provision.ssh import bootstrap
from tests.support.folder_pod import write
from tests.unit.test_in_use import World


@pytest.fixture
def world(monkeypatch, tmp_path):
    """`steps` has what the watchdog did, each with the seconds that it allowed."""
    world = World(monkeypatch, tmp_path)
    world.steps, world.peer_answer = [], b"9000"
    sockets = mock.MagicMock()
    sockets.create_connection.return_value.__enter__.return_value.recv.side_effect = lambda _: world.peer_answer
    monkeypatch.setattr(loop, "socket", sockets)
    monkeypatch.setattr(loop, "threading", mock.Mock())
    # The module is replaced, since threads that other tests left would move the clock through the real one.
    clock = mock.Mock(wraps=loop.time, sleep=lambda seconds: setattr(world, "now", world.now + seconds))
    monkeypatch.setattr(loop, "time", clock)
    monkeypatch.setattr(activity.Monitor, "uses", lambda self: [])
    monkeypatch.setattr(last_signal, "end_jobs", lambda seconds: world.steps.append(("signal", seconds)))
    monkeypatch.setattr(login_agents, "save_files", lambda seconds: world.steps.append(("save", seconds)) or ["403"])
    return world


def test_an_idle_worker_saves_once_and_tells_the_others_until_then(world):
    world.addresses, world.peer_answer = ("10.0.0.1", "10.0.0.2"), b"-1"
    world.boot(idle_timeout=600)
    assert not world.deletes_at(1000) and not world.watchdog._has_to_save()
    world.now = 1601
    assert world.watchdog._has_to_save()
    assert not world.deletes_at(1601) and not world.deletes_at(1700) and not world.watchdog._has_to_save()
    world.peer_answer = b"9000"
    assert world.deletes_at(1800) and world.steps == [("save", 300)]


def test_a_watchdog_that_never_gets_to_save_does_not_keep_the_slice(world):
    world.boot(idle_timeout=600)
    world.deletes_at(1000)
    world.now = 2000
    assert not world.watchdog._has_to_save()


@pytest.mark.parametrize(("lead", "last_save", "deleted_at"), [(0, 300, 3926), (60, 54, 3595)])
def test_a_lifetime_waits_for_a_saving_worker_only_so_long(world, lead, last_save, deleted_at):
    world.addresses, world.peer_answer = ("10.0.0.1", "10.0.0.2"), b"-1"
    world.boot(max_lifetime=3600, lead=lead)
    assert not world.deletes_at(1000) and not world.deletes_at(3400 - lead) and not world.deletes_at(3500 - lead)
    assert world.deletes_at(3601 - lead) and world.now == deleted_at
    assert world.steps == [("save", 200), ("signal", 25), ("save", last_save)]


@pytest.mark.parametrize(("peer_answer", "waits"), [(b"-2", 0), (b"0", 29), (b"", 29)])
def test_a_lifetime_that_is_over_when_it_is_set_waits_until_the_others_have_learnt_of_it(world, peer_answer, waits):
    world.addresses, world.peer_answer, world.now = ("10.0.0.1", "10.0.0.2"), peer_answer, 5000
    world.boot(max_lifetime=3600)
    assert world.deletes_at(5001) and world.now == 5001 + waits


@pytest.mark.parametrize("deadline", ["idle_timeout", "max_lifetime"])
def test_webhooks_are_told_once_and_before_jobs_are_ended(world, monkeypatch, deadline):
    monkeypatch.setattr(login_agents, "tell_webhooks", lambda request: world.steps.append(("tell", request.deadline)))
    world.boot(**{deadline: 3600})
    assert not world.deletes_at(1000) and world.deletes_at(5000) and world.deletes_at(5020)
    steps = [step for step in world.steps if step[0] != "save"]
    assert steps[0] == ("tell", deadline) and all(step[0] == "signal" for step in steps[1:])


def test_jobs_are_not_ended_for_a_lifetime_that_was_just_extended(world):
    world.boot(max_lifetime=3600)
    world.deletes_at(1000)
    world.settings = {**world.settings, "max_lifetime": 7200}
    with pytest.raises(loop.Superseded):
        world.deletes_at(3601)
    assert world.steps == []


def test_files_are_saved_before_googles_deadline_without_the_right_to_read_the_slice(world, monkeypatch, tmp_path):
    os.utime(write(tmp_path / "var/lib/tpuvm" / loop.INSTALL_LOCK_FILE, ""), (60, 60))
    world.boot(max_lifetime=3600, lead=60)
    monkeypatch.setattr(world.watchdog._slice, "once_ready", mock.Mock(side_effect=google.Refused("no role", 403)))
    for now in (1000, 3541, 3560):
        with pytest.raises(loop.CannotLook):
            world.deletes_at(now)
    assert world.steps == [("signal", 25), ("save", 54)]


@pytest.mark.parametrize(
    ("action", "errors", "was_interrupted", "waits"),
    [
        ("down", [], False, False),
        ("down", ["403"], False, True),
        ("down", [], True, True),
        ("stop", ["403"], False, False),
    ],
)
def test_a_failed_save_or_a_reboot_holds_then_off_for_then_wait(monkeypatch, action, errors, was_interrupted, waits):
    clock, acted = mock.Mock(now=0), []

    def look(job, plan, seconds):
        clock.now += seconds
        return []

    monkeypatch.setattr(then.time, "time", lambda: clock.now)
    monkeypatch.setattr(then, "_look", look)
    monkeypatch.setattr(then, "set_state", lambda *arguments: True)
    monkeypatch.setattr(then, "_act", lambda *arguments: acted.append(clock.now))
    monkeypatch.setattr(login_agents, "save_files_as_admin", lambda seconds: errors)
    plan = {"then": action, "then_wait": 600, "worker": 0, "worker_count": 1}
    then.carry_out("1-aaaa", plan, lambda: False, was_interrupted)
    assert acted == [pytest.approx(600 if waits else 0, abs=10)]


def test_the_startup_script_that_guards_then_outlives_the_deadlines():
    guarded = Deadlines().within({"startup-script": "echo theirs"}, guard_then=True)
    lifted = Deadlines().within(Deadlines(60).within(guarded))
    assert guards_then(lifted) and lifted == guarded and not guards_then(Deadlines(60).within({}))


@pytest.mark.skipif(os.geteuid() != 0 or not os.access("/usr/bin/python3", os.X_OK), reason="needs root")
def test_root_saves_as_each_login_and_never_with_its_own_rights(monkeypatch):
    nobody = pwd.getpwnam("nobody")
    with tempfile.TemporaryDirectory() as folder:
        root, home = Path(folder), Path(folder, "home/bo")
        for name, text in bootstrap.files().items():
            write(home / ".tpuvm/agent/1" / name, text)
        write(home / ".tpuvm/workdir.json", '"project"')
        write(home / ".tpuvm/destination.json", f'{{"place": {{"location": "{home}/out"}}, "key": "k"}}')
        write(home / "project/result", "theirs")
        (home / ".tpuvm" / login_agents.SAVING_AGENT).symlink_to(home / ".tpuvm/agent/1")
        for path in (root, *root.rglob("*")):
            os.chown(path, nobody.pw_uid, nobody.pw_gid)
        write(home / "project/roots", "not theirs").chmod(0o600)
        monkeypatch.setenv("TPUVM_SYSTEM_ROOT", folder)
        monkeypatch.setattr(sys, "executable", "/usr/bin/python3")
        assert login_agents.save_files(120) == []
        saved = {path.name: path.stat().st_uid for path in (home / "out/k/worker-0").iterdir()}
        assert saved == {"result": nobody.pw_uid} and "cannot be read" in (home / "out/k/worker-0.json").read_text()
