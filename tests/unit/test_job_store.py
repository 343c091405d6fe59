"""A store of jobs, as commands and a controller share it."""

import json
import os
import re
from types import SimpleNamespace
from unittest import mock

import pytest

from provision.clock import SYSTEM_CLOCK
from provision.cloud.config import CloudConfig
from provision.controller.model import Choice
from provision.errors import BadInput, Interrupted, TpuvmError
from provision.events import Events
from provision.execution import ids
from provision.execution.attempt import Attempt
from provision.filesync.user_files import UserFiles
from provision.job_service import down
from provision.job_service import submit as submitting
from provision.job_system import background, log_files, submission, teardown
from provision.job_system.documents import Documents
from provision.job_system.local import LocalQueue
from provision.job_system.model import (
    Header,
    Job,
    JobSpec,
    JobState,
    Lease,
    Progress,
    QueueStatus,
    Request,
    StoredSecrets,
)
from provision.job_system.runner.attempt_log import AttemptLog
from provision.job_system.runner.decisions import Slot
from provision.job_system.runner.job_list import JobList
from provision.job_system.runner.process import in_control
from provision.job_system.runner.recorder import Recorder
from provision.job_system.store import JobStore
from provision.secret import Secret
from provision.slices import queue_labels
from provision.slices.labels import Identity
from provision.storage.folder import FolderStore

HEADER = Header(name="lab", id="1234", owner="ada", project="p", local=True, began=0, parallel=2)


@pytest.fixture
def queue(tmp_path):
    """It counts the controllers that it would start."""
    queue = LocalQueue(JobStore(tmp_path / "lab"), lambda: queue.starts.append(1), Events(), SYSTEM_CLOCK)
    queue.starts = []
    return queue


def submit(queue, *job_ids, header=HEADER, variables=None, secrets=None):
    path = queue.store.path.with_name("submission")
    jobs = [Job(id=job, variables=variables or {}) for job in job_ids]
    submission.write_jobs(path, header, jobs, JobSpec(["train", "hunter2"]), secrets or {})
    Documents(path).write("secrets.json", StoredSecrets())
    queue.add(path)


def states(queue):
    return [job.state for job in queue.peek().jobs]


def job_list(queue):
    jobs = JobList(queue.store, lambda submission: mock.Mock())
    jobs.slots[0] = Slot(0, "000000")
    return jobs


def lease(taken):
    return Lease(name="lab-q0", submission="000000", taken=taken)


def test_a_controller_is_started_only_if_none_runs_and_adding_can_be_repeated(queue):
    submit(queue, "1a")
    with in_control(queue.store):
        submit(queue, "2a")
        submit(queue, "2a")
        status = queue.status()
    assert len(queue.starts) == 1
    assert [job.id for job in status.jobs] == ["1a", "2a"]
    assert QueueStatus.model_validate_json(status.model_dump_json()) == status
    queue.status()
    assert len(queue.starts) == 2


def test_an_attempt_is_on_disk_once_it_is_taken_and_a_cancelled_job_is_never_taken(queue):
    submit(queue, "1a", "1b", "1c")
    jobs = job_list(queue)
    queue.cancel(["1a"])
    assert jobs.take(Slot(0, "000000"), "lab-q0", 0) == "1b"
    assert states(queue) == [JobState.CANCELLED, JobState.RUNNING, JobState.QUEUED]
    successor = job_list(queue)
    assert (successor.running_on("lab-q0"), successor.progress("1b").attempts) == ("1b", 1)
    assert queue.store.files.names("jobs") == ["1b.json"]


def test_ending_needs_no_controller_and_the_name_then_starts_afresh(queue):
    submit(queue, "1a", "1b")
    queue.store.save_lease(lease(0))
    job_list(queue).take(Slot(0, "000000"), "lab-q0", 0)
    queue.end()
    assert states(queue) == [JobState.CANCELLED] * 2 and queue.status().is_over
    assert not list(queue.store.path.rglob("*secrets.json*"))
    submit(queue, "2a")
    assert states(queue) == [JobState.QUEUED]


def test_a_slice_counts_once_towards_the_budget(queue, monkeypatch):
    submit(queue, "1a")
    monkeypatch.setattr(JobStore, "cost_of", lambda store, lease, now: now - lease.taken)
    earlier, held = lease(1), lease(10)
    queue.store.save_cost(earlier, 5)
    queue.store.save_lease(held)
    assert (queue.store.spent(0, 12), queue.store.spent(10, 12)) == (6, 2)
    queue.store.save_cost(held, 13)
    assert queue.store.spent(0, 99) == 7


def labels(owner="ada", queue="lab"):
    ours = {queue_labels.NAME_LABEL: queue, queue_labels.ID_LABEL: "1234"}
    return {**Identity("p", "z", "n", owner).labels, **ours}


def test_down_deletes_only_this_owners_slices_of_that_queue_and_fails_if_its_controller_is_out_of_reach(fake):
    fake.existing("lab-q0")
    fake.existing("lab-q1", labels=labels())
    fake.existing("lab-q2", labels=labels(owner="bob"))
    fake.existing("lab-q3-q0", labels=labels(queue="lab-q3"))
    with pytest.raises(TpuvmError, match="has its controller on another machine"):
        teardown.end_queue(fake.context(), None, lambda plan: None)
    assert sorted(name for _, name in fake.leftovers()) == ["lab-q0", "lab-q2", "lab-q3-q0"]


def test_a_queue_and_up_refuse_each_others_slices(fake):
    ref, of_up, of_queue = fake.context().ref, fake.existing("a"), fake.existing("b", labels=labels())
    queue_labels.require_same_queue(ref, {}, of_up)
    queue_labels.require_same_queue(ref, labels(), of_queue)
    for wanted, group in [({}, of_queue), (labels(), of_up), ({queue_labels.ID_LABEL: "5678"}, of_queue)]:
        with pytest.raises(BadInput):
            queue_labels.require_same_queue(ref, wanted, group)


def test_a_budget_that_is_spent_already_is_refused_and_cancels_nothing(queue, monkeypatch):
    submit(queue, "1a", header=HEADER.but(budget=100))
    queue.store.save_lease(lease(1))
    monkeypatch.setattr(JobStore, "cost_of", lambda store, lease, now: 40)
    with pytest.raises(BadInput, match=r"has spent about \$40.00"):
        submit(queue, "2a", header=HEADER.but(budget=10))
    assert (queue.store.header().budget, states(queue)) == (100, [JobState.QUEUED])
    submit(queue, "2a", header=HEADER.but(budget=50))
    assert queue.store.header().budget == 50


def test_the_controller_finds_the_files_that_relative_paths_name(queue, tmp_path, monkeypatch):
    submit(queue, "1a")
    monkeypatch.chdir(tmp_path)
    paths = {"TPUVM_HOME": ".state", "GOOGLE_APPLICATION_CREDENTIALS": "key.json"}
    with mock.patch("subprocess.Popen") as start, queue.store.controller_lock():
        background.start(queue.store, CloudConfig(paths))
    assert start.call_args.kwargs["env"] == {name: str(tmp_path / path) for name, path in paths.items()}


@pytest.mark.parametrize(
    ("prices", "quoted", "highest"),
    [
        ((2, 4.5), ["$9.00"], ["second-b"]),
        ((4.5, 2), ["$9.00"], ["first-a"]),
        ((2, 2), ["$4.00"], []),
        ((2, None), [], []),
    ],
)
def test_submit_quotes_one_price_which_is_the_highest(prices, quoted, highest):
    orders = [
        mock.Mock(zone=zone, count=1, hourly_price=price, **{"accelerator.hourly_price.return_value": price})
        for zone, price in zip(("first-a", "second-b"), prices, strict=True)
    ]
    ctx = mock.Mock()
    submission._tell_price(ctx, orders, submission._hourly_price(orders, needed=False), job_count=5, parallel=2)
    ((text,),) = [call.args for call in ctx.events.notice.call_args_list]
    assert re.findall(r"\$[\d.]+", text) == quoted and re.findall(r"highest price, in ([-\w]+)", text) == highest


def test_down_of_one_slice_says_that_its_queue_will_replace_it(fake, monkeypatch):
    monkeypatch.setattr(down, "_controller", lambda ctx: None)
    fake.existing("lab-q0", labels=labels())
    down.down(fake.context(name="lab-q0"), shared=False, approve=lambda plan: None)
    assert "`tpuvm down lab` ends the queue" in fake.events.warnings[-1]


def test_an_interrupted_down_says_that_the_queues_slices_may_be_left(fake, monkeypatch):
    fake.existing("lab-q0", labels=labels())
    monkeypatch.setattr(teardown, "delete", mock.Mock(side_effect=KeyboardInterrupt))
    with pytest.raises((Interrupted, KeyboardInterrupt)) as raised:
        teardown.end_queue(fake.context(), None, lambda plan: None)
    assert "billed" in raised.value.left


def test_down_removes_the_secrets_that_a_killed_submit_left(fake, queue, tmp_path, monkeypatch):
    monkeypatch.setattr(down, "_controller", lambda ctx: None)
    submit(queue, "1a")
    (tmp_path / "scratch/tmpkilled").mkdir(parents=True)
    for place in (tmp_path / "scratch/tmpkilled/files", queue.store.path / "submissions/draft"):
        Documents(place).write("secrets.json", StoredSecrets())
    queue.end()
    down.down(fake.context(), shared=False, approve=lambda plan: None)
    assert not list(tmp_path.rglob("*secrets.json*"))


def test_a_job_is_named_by_the_end_of_its_id_or_of_an_attempts():
    first, second = job_ids = ["20260101-000000-0a1f", "20260101-000000-0a2f"]
    found = [ids.matching(job_ids, typed) for typed in ("0a1f", "0a2f-r3", "ffff", "-r1", "f")]
    assert found == [[first], [second], [], [], job_ids]


@pytest.mark.parametrize("content", [b"", b"{", b"[]", b'{"format": 1, "taken": "x", "state": 7}', b"\xff", None])
@pytest.mark.parametrize("file", ["queue.json", "jobs/1a.json", "slices/lab-q0.json", "submissions/000000/jobs.json"])
def test_one_damaged_or_missing_file_loses_nothing(queue, file, content):
    submit(queue, "1a", "1b")
    queue.store.save_lease(lease(5))
    job_list(queue).take(Slot(0, "000000"), "lab-q0", 0)
    before = queue.peek()
    path = queue.store.path / file
    path.unlink() if content is None else path.write_bytes(content)
    assert queue.peek() == before and job_list(queue).running_on("lab-q0") == "1a"


def test_files_that_are_damaged_beyond_repair_hide_no_other_job_and_do_not_block_the_name(queue):
    for job in ("1a", "2a", "3a"):
        submit(queue, job)
    queue.store.save_lease(lease(5))
    queue.store.save_progress("1a", Progress(state=JobState.SUCCEEDED))
    for pattern in ("jobs/*1a*", "slices/*", "submissions/000001/*jobs.json*"):
        for path in queue.store.path.glob(pattern):
            path.write_text("")
    status = queue.peek()
    assert [(job.id, job.state) for job in status.jobs] == [("1a", "failed"), ("3a", "queued")]
    assert "its result is unknown" in status.jobs[0].reason and "000001" in status.problems[0] and status.slices
    queue.end()
    submit(queue, "4a")
    assert [job.id for job in queue.peek().jobs] == ["4a"] and not queue.peek().slices


def test_a_log_that_is_read_again_is_stored_once_and_only_its_end_is_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(log_files, "_PIECE_BYTES", 4)
    log_files.LogWriter(tmp_path).write(0, 0, b"abc")
    again = log_files.LogWriter(tmp_path)
    for offset, chunk in ((0, b"ab"), (2, b"cd"), (4, b"efgh")):
        again.write(0, offset, chunk)
    assert log_files.tail(tmp_path, 0, 99) == b"abcdefgh"
    again.write(0, 20, b"u")  # The worker has dropped what lies between.
    assert (log_files.tail(tmp_path, 0, 99), log_files.ends(tmp_path)) == (b"efghu", {0: 21})


def test_what_a_full_disk_kept_out_of_a_log_is_fetched_again_and_shown_once(tmp_path, monkeypatch):
    def read(reader):
        rest = b"one two"[reader.offsets.setdefault(0, 0) :]
        for chunk in (rest[:4], rest[4:]):
            reader.offsets[0] += len(chunk)
            reader.output(0, "stdout", chunk)
        reader.records[0] = {}

    shown, attempt = [], Attempt("1a", JobState.RUNNING, None, "train", [0], 0)
    log = AttemptLog(attempt, tmp_path, lambda worker, stream, chunk: shown.append(chunk), Events())
    with monkeypatch.context() as full:
        full.setattr(log_files.LogWriter, "write", mock.Mock(side_effect=OSError("full")))
        read(log.reader)
        with pytest.raises(OSError, match="full"):
            log.complete(read, lambda worker: None)
    log.complete(read, lambda worker: None)
    assert log_files.tail(tmp_path, 0) == b"".join(shown) == b"one two"


def test_only_logs_that_are_kept_elsewhere_make_room(tmp_path, monkeypatch):
    monkeypatch.setattr(log_files, "_TOTAL_BYTES", 5)
    for age, name in enumerate(["newest", "recorded", "only-copy"]):
        log_files.LogWriter(tmp_path / name).write(0, 0, b"abcd")
        if name != "only-copy":
            log_files.mark_recorded(tmp_path / name)
        os.utime(tmp_path / name, (100 - age, 100 - age))
    log_files.trim(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["newest", "only-copy"]


def test_the_record_gets_the_table_and_a_log_that_workers_could_not_copy_with_no_secret(queue, tmp_path, monkeypatch):
    secrets, outputs = {"LOGIN": Secret("hunter2")}, tmp_path / "outputs"
    submit(queue, "1a", variables={"URL": "https://h/?t=hunter2", "PAD_TOKEN": "x"}, secrets=secrets)
    jobs = job_list(queue)
    assert jobs.job("1a").variables["URL"] == "https://h/?t=hunter2"
    jobs.save("1a", Progress(state=JobState.SUCCEEDED, attempts=1))
    log_files.LogWriter(queue.store.logs("1a")).write(0, 0, b"logged in with hunter2 and swordfish\n")
    snapshot = mock.Mock(user_files=lambda: UserFiles(secrets=secrets))
    snapshot.spec.variables, snapshot.job.variables = {"DB_PASS": "swordfish"}, {}
    contexts = mock.Mock(clock=SYSTEM_CLOCK, snapshot=lambda submission: snapshot)
    monkeypatch.setattr("provision.job_system.runner.recorder.open_place", lambda ctx: FolderStore(outputs))
    recorder, stored_secrets = (
        Recorder(jobs, contexts, Events()),
        queue.store.submission_path("000000") / "secrets.json",
    )
    outputs.mkdir()
    (outputs / "tpuvm-logs").touch()
    with pytest.raises(TpuvmError):
        recorder.bring_up_to_date()
    assert stored_secrets.exists() and not log_files.is_recorded(queue.store.logs("1a"))

    (outputs / "tpuvm-logs").unlink()
    recorder.bring_up_to_date()
    (row,) = json.loads((outputs / "tpuvm-queues/lab/ada/1234.json").read_text())["jobs"]
    assert (row["variables"], row["command"]) == ({"URL": "https://h/?t=<hidden>", "PAD_TOKEN": "x"}, "train <hidden>")
    assert (outputs / "tpuvm-logs/lab/1a/worker-0.log").read_text() == "logged in with <hidden> and <hidden>\n"
    assert log_files.is_recorded(queue.store.logs("1a")) and not stored_secrets.exists()


@pytest.fixture
def prepared(monkeypatch):
    def prepare(ctx, request, path, links, joins_elsewhere):
        order = mock.Mock(tier="on-demand", count=1, hourly_price=8, **{"accelerator.hourly_price.return_value": 8})
        submission._tell_price(ctx, [order], 8, 20, None if joins_elsewhere else 1)
        jobs = submission.write_jobs(path, HEADER, [Job(id="2a")], JobSpec(["train"]), {})
        return SimpleNamespace(path=path, header=HEADER, jobs=jobs, zones=["us-central1-a"], spec=None)

    monkeypatch.setattr(submission, "prepare", prepare)


@pytest.mark.parametrize(
    ("step", "left"), [("background.start", "queued anyway"), ("local.shutil.move", "nothing was queued")]
)
def test_an_interrupted_submit_says_whether_its_jobs_will_run(fake, prepared, monkeypatch, step, left):
    monkeypatch.setattr(submitting.vms, "find_own", lambda ctx: None)
    monkeypatch.setattr(f"provision.job_system.{step}", mock.Mock(side_effect=KeyboardInterrupt))
    with pytest.raises((Interrupted, KeyboardInterrupt)) as raised:
        submitting.submit(fake.context(), Request(JobSpec([])), Choice())
    assert left in raised.value.left


def test_jobs_that_join_a_controller_in_the_cloud_are_not_priced_as_one_slice(fake, prepared, monkeypatch):
    jobs = [Job(id="0a", state=JobState.FAILED), Job(id="1a"), Job(id="2a")]
    controller = mock.Mock(**{"status.return_value": QueueStatus(name="lab", jobs=jobs, parallel=8)})
    monkeypatch.setattr(submitting.vms, "find_own", lambda ctx: mock.Mock(purpose={"work": "queue"}))
    monkeypatch.setattr(submitting, "check_fits", mock.Mock())
    monkeypatch.setattr(submitting, "hand_over", lambda *arguments: arguments[-1](controller))
    notices = []
    fake.events.notice = notices.append
    submitting.submit(fake.context(outputs="gs://runs/o"), Request(JobSpec([])), Choice())
    assert "as many slices as the queue may have" in notices[0] and "each about $8.00" in notices[0]
    assert notices[1] == "The queue had 1 unfinished job already, and runs on up to 8 slices."
