"""Whole recoveries, in-process: the real watcher, monitor and store, with a scripted slice and a fake clock."""

import copy
from dataclasses import replace
from types import SimpleNamespace

import pytest

from provision.cloud.group import Group
from provision.cloud.model import QueuedRequest, Slice
from provision.cloud.states import EndReason, State
from provision.errors import BadInput, Interrupted, NoCapacity, SliceLost, TpuvmError
from provision.events import Events
from provision.execution.attempt import JobState, combine
from provision.jobcontrol import detached, exit_policy, service
from provision.jobcontrol.recovery import reconcile, restore
from provision.jobcontrol.recovery.decisions import Action
from provision.jobcontrol.recovery.reconcile import NotRecovered
from provision.jobcontrol.recovery.record import Step
from provision.jobcontrol.service import JobSpec, JobStatus, JobStore, RetryPolicy
from provision.slices import cost, lookup
from provision.slices.deadlines import Deadlines
from tests.support.clock import FakeClock
from tests.support.jobs import JOB, job_record

HOUR = 3600


def group(state, end_reason=None, *, queued=False):
    node = Slice("lab", "zone", "v3-8", state, end_reason=end_reason)
    request = QueuedRequest("lab", "zone", state, [node], end_reason=end_reason) if queued else None
    # With its metadata hidden, the slice leaves the record's deadlines as each test sets them.
    return Group("lab", "zone", [node], request, metadata_hidden=True)


class FakeContext:
    name, title, binding, ref = "lab", "'lab'", None, None
    cloud = SimpleNamespace(caller=None)

    def __init__(self):
        self.clock, self.events = FakeClock(), Events()

    def with_snapshot(self, spec, events):
        other = copy.copy(self)
        other.spec, other.events = spec, events
        return other

    def known_route(self):
        return None


class World:
    """A slice of one worker. Each attempt that is followed meets the next of `endings`."""

    def __init__(self, folder):
        self.ctx, self.store = FakeContext(), JobStore(folder / "recovery")
        self.group = group(State.READY)
        self.records, self.endings, self.up_failures, self.start_failures = {}, [], [], []
        self.started, self.ups = [], []

    def store_job(self, **fields):
        self.store.reset()
        self.store.save(job_record(**fields))

    def wait(self):
        return service.wait(self.ctx, self.store, JobStatus(JOB, JobState.RUNNING, 0), lambda worker_count: print)

    def listing(self, ctx):
        if self.group is None or not self.group.ready:
            raise SliceLost("it is not ready")
        return None, [combine({0: record}) for record in self.records.values()]

    def start(self, ctx, fleet, attempt_id, spec, policy):
        if self.start_failures:
            raise self.start_failures.pop(0)
        self.started.append(attempt_id.number)
        record = {"id": str(attempt_id), "argv": spec.argv, "workers": [0], "started": 0, "running": True}
        self.records[str(attempt_id)] = {**record, "exit_code": None, "ended": None, "blame": None}

    def follow(self, ctx, fleet, reader, between):
        for event in self.endings.pop(0).split("+"):
            if event in ("succeed", "crash"):
                code = 0 if event == "succeed" else 3
                details = {"cause": "failed", "worker": 0, "exit_code": code, "time": 1} if code else None
                self.records[reader.job_id].update(running=False, exit_code=code, ended=1, blame=details)
                reader.records[0] = self.records[reader.job_id]
            elif event == "wipe":
                self.records, reader.records[0] = {}, None
            elif event == "cancel":
                self.store.cancel()
            elif event == "offline":
                raise TpuvmError("the network is down")
            else:
                self.group = {
                    "preempt": group(State.ENDED, EndReason.PREEMPTED),
                    "preempt-queued": group(State.ENDED, EndReason.PREEMPTED, queued=True),
                    "stop": group(State.STOPPED, EndReason.BY_USER),
                    "delete": None,
                    "delete-queued": group(State.ENDED, EndReason.BY_USER, queued=True),
                }[event]
        if not reader.records:
            between()
            raise SliceLost("it is not ready")

    def up(self, ctx, options, pinned):
        self.ups.append(pinned)
        if self.up_failures:
            raise self.up_failures.pop(0)
        if self.group is None or not self.group.ready:
            self.group, self.records = group(State.READY), {}


@pytest.fixture
def world(tmp_path, monkeypatch):
    world = World(tmp_path)
    monkeypatch.setenv("TPUVM_HOME", str(tmp_path))
    for module, name, fake in [
        (lookup, "find", lambda *arguments: world.group),
        (cost, "what_is_left", lambda *arguments: ("", True)),
        (reconcile, "connected", world.listing),
        (exit_policy, "prepare", lambda *arguments: exit_policy.ExitPolicy()),
        (detached, "listing", world.listing),
        (detached, "start", world.start),
        (detached, "follow", world.follow),
        (restore, "listing", world.listing),
        (restore, "up", world.up),
    ]:
        monkeypatch.setattr(module, name, fake)
    return world


@pytest.mark.parametrize(
    ("limits", "endings", "attempts", "exit_code"),
    [
        ({}, ["succeed"], 1, 0),
        ({}, ["offline", "offline", "succeed"], 1, 0),
        ({}, ["succeed+delete"], 1, 0),
        ({}, ["crash+delete"], 1, 3),
        ({"max_crashes": 0}, ["crash"], 1, 3),
        ({"max_crashes": 1}, ["crash", "crash"], 2, 3),
        ({"max_crashes": 0}, ["crash+preempt", "succeed"], 2, 0),
        ({}, ["preempt-queued", "succeed"], 2, 0),
        ({}, ["preempt", "crash", "wipe", "succeed"], 4, 0),
    ],
)
def test_a_job_runs_to_its_result(world, limits, endings, attempts, exit_code):
    world.store_job(**limits)
    world.endings = list(endings)
    last = world.wait()
    assert (last.job_id, last.attempt_id.number, last.exit_code) == (JOB, attempts - 1, exit_code)
    assert world.started == list(range(attempts)) and not world.endings and world.store.load() is None


@pytest.mark.parametrize(
    ("job", "endings", "action", "message"),
    [
        ({"max_preemptions": 0}, ["preempt"], Action.GIVE_UP_TOO_MANY_PREEMPTIONS, "past --max-preemptions"),
        ({"max_preemptions": 1}, ["preempt", "wipe"], Action.GIVE_UP_TOO_MANY_PREEMPTIONS, "2 times"),
        ({}, ["cancel+delete"], Action.GIVE_UP_CANCELLED, "cancelled by `down`"),
        ({}, ["delete"], Action.PAUSE, "was deleted, by somebody or by a deadline"),
        ({}, ["delete-queued"], Action.PAUSE, "was deleted, by somebody or by a deadline"),
        ({"settings": {"spot": False}}, ["stop"], Action.GIVE_UP_SLICE_ENDED, "by somebody or by a deadline"),
    ],
)
def test_a_job_is_not_brought_back(world, job, endings, action, message):
    world.store_job(**job)
    world.endings = list(endings)
    with pytest.raises(NotRecovered, match=message) as raised:
        world.wait()
    assert raised.value.action is action and len(world.ups) == len(endings) - 1
    assert (world.store.load() is not None) is (action is Action.PAUSE)


def test_a_watcher_that_is_killed_after_any_step_starts_no_attempt_twice(world):
    world.store_job()
    world.endings = ["preempt", "crash", "succeed"]
    for _ in range(20):
        before = world.store.load()
        if service.reconcile(service.monitor(world.ctx, world.store, JOB), print).is_over:
            break
        if before.step is Step.START:
            # It is also killed between starting the attempt and saving that.
            world.store.save(before)
            service.reconcile(service.monitor(world.ctx, world.store, JOB))
    assert world.started == [0, 1, 2] and world.store.load() is None


def test_a_step_with_no_output_only_looks_at_a_running_attempt(world):
    world.store_job()
    monitor = service.monitor(world.ctx, world.store, JOB)
    states = [service.reconcile(monitor).state for _ in range(3)]
    world.group = group(State.ENDED, EndReason.PREEMPTED)
    status = service.reconcile(monitor)
    assert states == [JobState.RUNNING] * 3 and (status.state, status.attempt) == (JobState.RECOVERING, 1)
    assert world.ctx.clock.elapsed == 0


def test_a_paused_job_comes_back_when_it_is_asked_for(world):
    world.store_job()
    world.endings = ["delete", "succeed"]
    with pytest.raises(NotRecovered) as raised:
        world.wait()
    assert "run lab --recover` brings the job back" in raised.value.hint
    assert service.submit(world.ctx, JobSpec([], retry=RetryPolicy()), world.store).attempt == 1
    assert world.wait().id == f"{JOB}-r1"


@pytest.mark.parametrize("interruption", [Interrupted("interrupted"), KeyboardInterrupt()])
def test_ctrl_c_ends_the_search_for_a_slice_and_keeps_the_job(world, interruption):
    world.store_job()
    world.endings, world.up_failures = ["preempt", "succeed"], [interruption]
    with pytest.raises(Interrupted) as raised:
        world.wait()
    assert len(world.ups) == 1 and "is kept" in raised.value.left and "run lab --recover" in raised.value.hint
    assert world.wait().id == f"{JOB}-r1"


def test_only_the_same_command_takes_a_job_up(world):
    world.store_job()
    same = JobSpec(["train"], retry=RetryPolicy())
    assert service.submit(world.ctx, same, world.store).id == JOB
    with pytest.raises(BadInput, match="whose recovery is not over"):
        service.submit(world.ctx, replace(same, argv=["other"]), world.store)
    with world.store.watcher_lock(BadInput("")), pytest.raises(BadInput, match="another `run --recover` is watching"):
        service.submit(world.ctx, same, world.store)
    world.store.cancel()
    with pytest.raises(BadInput, match="no job to take up"):
        service.submit(world.ctx, replace(same, argv=[]), world.store)


def test_the_search_for_capacity_goes_on_in_the_jobs_zones_until_the_lifetime_is_over(world):
    lifetime = Deadlines(max_lifetime=HOUR, since=world.ctx.clock.now().timestamp())
    world.store_job(deadlines=lifetime, settings={"zones": ["europe-west4-a"]})
    world.endings, world.up_failures = ["preempt"], [NoCapacity("none")] * 100
    with pytest.raises(NotRecovered, match="max_lifetime is over"):
        world.wait()
    assert world.ctx.clock.elapsed == pytest.approx(HOUR, abs=2)
    assert all(pinned.spec.zones == ["europe-west4-a"] and pinned.deadlines == lifetime for pinned in world.ups)


@pytest.mark.parametrize(
    ("settings", "failing", "error", "tries"),
    [
        ({"wait": 60}, "up_failures", NoCapacity("none"), 1),
        ({}, "up_failures", BadInput("a secret is missing"), 1),
        ({}, "up_failures", TpuvmError("apt failed"), 3),
        ({}, "start_failures", BadInput("there is no worker 9"), 1),
        ({}, "start_failures", TpuvmError("the disk is full"), 3),
    ],
)
def test_a_failure_that_lasts_leaves_the_job_to_be_taken_up(world, settings, failing, error, tries):
    world.store_job(step=Step.RESTORE, settings=settings)
    failures = getattr(world, failing)
    failures += [error] * 5
    with pytest.raises(type(error)) as raised:
        world.wait()
    assert len(failures) == 5 - tries and "takes the job up again" in raised.value.hint

    failures.clear()
    world.endings = ["succeed"]
    assert world.wait().exit_code == 0 and world.started == [0]
