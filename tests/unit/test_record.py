"""Reading the record in `outputs`, which anybody may have written."""

import json
import os
import pkgutil
import time
from unittest import mock

import pytest

import provision.api
from provision.agent.files import as_script
from provision.agent.jobs import attempt_record
from provision.export.needs import secret_variables
from provision.record import attempts
from provision.record.variables import masked
from provision.secret import MASK, Secret
from provision.storage.folder import FolderStore

JOB = "20260101-000000-aaaa"
FAILED = {"cause": "failed", "worker": 1, "exit_code": 3, "time": 9}


def part(worker=0, *, running=False, blame=None, job=JOB, workers=(0, 1)):
    ending = {"ended": None, "exit_code": None} if running else {"ended": 10, "exit_code": 3 if blame else 0}
    fields = {"id": job, "argv": ["train"], "workers": workers, "worker": worker, "started": 1}
    return {**fields, **ending, "running": running, "blame": blame}


def about(first, age=0, **changes):
    unknown = dict.fromkeys(("slice_id", "zone", "type", "tier", "hourly_price", "commit", "dirty", "lock"))
    known = {"format": 1, "owner": "ada", "slice": "lab", "variables": {}, "seen": time.time() - age, "part": first}
    return {**unknown, **known, **changes}


def put(root, files, job=JOB):
    folder = root / "tpuvm-logs/lab" / job
    folder.mkdir(parents=True)
    for name, content in files.items():
        (folder / name).write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return folder


@pytest.mark.parametrize(
    ("first", "age", "files", "is_slice_lost", "expected"),
    [
        (part(running=True), 0, {}, False, ("running", None)),
        (part(running=True), 0, {}, True, ("failed", 255)),
        (part(running=True), 600, {}, False, ("failed", 255)),
        (part(), 0, {"worker-0.json": part()}, False, ("running", None)),
        (part(), 0, {"worker-0.json": part()}, True, ("failed", 255)),
        (part(), 0, {"worker-0.json": part(), "worker-1.json": part(1)}, False, ("succeeded", 0)),
        (part(running=True), 600, {"worker-0.json": part(), "worker-1.json": part(1)}, False, ("succeeded", 0)),
        (part(running=True), 600, {"worker-1.json": part(1, blame=FAILED)}, False, ("failed", 3)),
        (
            part(),
            0,
            {"worker-0.json": part(), "worker-1.json": part(1, blame=FAILED), "worker-1.failed": b""},
            False,
            ("failed", 3),
        ),
        (None, 0, {"worker-0.json": part(), "worker-1.json": part(1, blame=FAILED)}, False, ("failed", 3)),
    ],
)
def test_how_an_attempt_stands(tmp_path, first, age, files, is_slice_lost, expected):
    put(tmp_path, {**files, **({"attempt.json": about(first, age)} if first else {})})
    (found,) = attempts.read(FolderStore(tmp_path), "lab", mock.Mock(), has_lost_slice=lambda about: is_slice_lost)
    assert (found.attempt.state, found.attempt.exit_code) == expected


def test_a_pod_that_succeeded_takes_one_request(tmp_path):
    workers = list(range(16))
    parts = {f"worker-{index}.json": part(index, workers=workers) for index in workers}
    put(tmp_path, {"attempt.json": about(parts["worker-0.json"]), **parts})
    place = mock.Mock(wraps=FolderStore(tmp_path))
    assert attempts.read(place, "lab", mock.Mock())[0].attempt.exit_codes == dict.fromkeys(workers, 0)
    assert place.read.call_count == 1


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"\xff\xfe\x00",
        b"[" * 100_000,
        [],
        about(part(), format=2),
        about(part(), owner="a\x1b[2J"),
        about(part(), slice="a\nb"),
        about(part(), seen=float("inf")),
        about(part(job="../../elsewhere")),
        about(part(job="20260101-000000-cccc")),
        about(part(workers=[])),
        about(part(7)),
        about(part(blame={**FAILED, "cause": "?"})),
        "a link",
        "a pipe",
    ],
    ids=lambda content: repr(content)[:12],
)
def test_a_damaged_record_is_skipped_with_a_warning(tmp_path, content):
    good = "20260101-000000-bbbb"
    put(tmp_path, {"attempt.json": about(part(job=good))}, good)
    path = put(tmp_path, {"attempt.json": content}) / "attempt.json"
    if content == "a link":
        (tmp_path / "private").write_text(json.dumps(about(part())))
        path.unlink()
        path.symlink_to(tmp_path / "private")
    if content == "a pipe":
        path.unlink()
        os.mkfifo(path)
    events = mock.Mock()
    assert [one.attempt.id for one in attempts.read(FolderStore(tmp_path), "lab", events)] == [good]
    assert "Skipped 1 record" in events.warning.call_args.args[0]


@pytest.mark.parametrize(
    ("name", "value", "kept"),
    [
        ("LR", "1e-3", "1e-3"),
        ("MAX_TOKENS", "128", "128"),
        ("TOKENIZER", "bpe", "bpe"),
        ("HF_TOKEN", "hf_1", MASK),
        ("wandb_api_key", "1", MASK),
        ("PAD_TOKEN", "endoftext", "endoftext"),
        ("SENTINEL_TOKEN", "<extra_id_0>", "<extra_id_0>"),
        ("SORT_KEY", "sequence_length", "sequence_length"),
        ("CACHE_KEY", "tokenized_v2", "tokenized_v2"),
        ("KEY", "0", "0"),
        ("NUM_PASS", "3", "3"),
        ("USE_AUTH_TOKEN", "True", "True"),
        ("FLAGS", "--eos-token something", "--eos-token something"),
        ("BACKEND_TOKEN", "swordfish", MASK),
        ("LAUNCHPAD_TOKEN", "swordfish", MASK),
        ("DB_PASS", "123456", MASK),
        ("DB_PASS", "swordfish", MASK),
        ("ENCRYPTION_KEY", "correct_horse", MASK),
        ("TOKEN_BUDGET", "1e9", "1e9"),
        ("HF_TOKEN_PATH", "~/.cache/token", "~/.cache/token"),
        ("FLAGS", "--pad-token <|endoftext|>", "--pad-token <|endoftext|>"),
        ("REPO", "git+ssh://git@example.org/x", "git+ssh://git@example.org/x"),
        ("DATA", "gs://bucket/ada@example.org/x", "gs://bucket/ada@example.org/x"),
        ("DECLARED", "other", MASK),
        ("HEADER", "Bearer hunter2", f"Bearer {MASK}"),
        ("INDEX", "https://ada:pw@example.org/x", f"https://{MASK}@example.org/x"),
    ],
)
def test_secrets_are_hidden(name, value, kept):
    assert masked({name: value}, {"DECLARED": Secret("hunter2")}) == {name: kept}


@pytest.mark.parametrize(
    ("name", "template"),
    [
        *(
            (name, "{}")
            for name in ("DB_PASS", "GH_PAT", "MYSQL_PWD", "WANDB_KEY", "HF_TOKEN2", "hf_token_write", "WEBHOOK_URL")
        ),
        ("AWS_ACCESS_KEY_ID", "{}"),
        ("ALERTS", "https://hooks.slack.com/services/{}"),
        ("DATABASE", "ssh://ada:{}@example.org/x"),
        ("DATA", "https://example.org/x?X-Goog-Signature={}"),
        ("FLAGS", "--hub-token {} --lr 1"),
        ("HUB", "ghp_{0}{0}{0}"),
    ],
)
def test_the_record_and_an_export_take_the_same_variables_for_secrets(name, template):
    variables = {name: template.format("c0rrectH0rse"), "LR": "1e-3"}
    assert "c0rrectH0rse" not in str(masked(variables))
    assert secret_variables(variables, mock.Mock(urls=list)) == [name]


def test_a_worker_hides_the_secrets_that_the_starter_of_the_job_did_not_know(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".tpuvm").mkdir()
    (tmp_path / ".tpuvm/secrets.sh").write_text(as_script({"A": "it's #secret\nsecond line", "B": "1"}))
    variables = {"ARGS": "--login=it's #secret", "PART": "second line", "LR": "0.1"}
    recorded = attempt_record.with_what_is_installed({"variables": variables})
    assert recorded["variables"] == {"ARGS": f"--login={MASK}", "PART": MASK, "LR": "0.1"}


def test_no_module_can_replace_a_public_name_by_being_imported():
    for package in (provision, provision.api):
        modules = {module.name for module in pkgutil.iter_modules(package.__path__)}
        assert not modules & set(package.__all__)
    assert all(callable(getattr(provision, name)) for name in provision.__all__)
