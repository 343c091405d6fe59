"""A job's code, settings and lock go from a worker to `outputs`, and come back as they were."""

import gzip
import hashlib
import io
import json
import os
import random
import tarfile
from types import SimpleNamespace
from unittest import mock

import pytest
import yaml

from provision.agent.files import as_script
from provision.agent.jobs.code_packs import divide
from provision.cloud.config import CloudConfig
from provision.environments.libtpu import catalog_locks
from provision.environments.locker import Locker
from provision.environments.lockfile import read_lock
from provision.errors import BadInput, TpuvmError
from provision.events import Events
from provision.execution.ids import AttemptId
from provision.filesync.tree import scan
from provision.job_service import reproduce
from provision.job_service.listing import Entry
from provision.job_system import kept_inputs
from provision.job_system.model import Job, JobSpec, RetryPolicy
from provision.record.variables import masked
from provision.spec.load import Sources, load
from provision.spec.locate import Config
from provision.spec.model import Spec
from provision.storage.folder import FolderStore
from tests.support.folder_pod import FolderPod, Heard, contents, write

JOB = "20260301-120000-1a2b"
SECRET = "hunter2-hunter2"
LOCK = catalog_locks()["base"]


class World:
    def __init__(self, folder):
        self.pod, self.outputs, self.back = FolderPod(folder), folder / "outputs", folder / "march"
        self.laptop, self.heard = self.pod.laptop, Heard()
        self.outputs.mkdir()
        self.pod.indexes = [0]
        write(self.laptop / "train.py", "print('train')\n")
        write(self.pod.homes[0] / ".tpuvm/env/tpuvm.json", json.dumps({"lock": LOCK.as_data()}))

    def context(self, spec, config=None):
        settings = SimpleNamespace(config_path=config)
        return SimpleNamespace(
            name="lab", spec=spec, settings=settings, events=self.heard, cloud_config=CloudConfig({}), local=False
        )

    def run(self, job=None, swept=None, secrets=None, config=None, attempt=0, **settings):
        self.pod.sync()
        write(self.pod.homes[0] / ".tpuvm/secrets.sh", as_script(secrets or {}))
        spec = Spec(type="v3-8", workdir=self.laptop, secrets=list(secrets or {}), **settings)
        ctx = self.context(spec.replace(outputs=str(self.outputs)), config)
        plan, own = kept_inputs.plan(ctx, ctx.spec), f"{self.outputs}/lab/{JOB}"
        inputs = kept_inputs.Inputs(plan, job or JobSpec(["python", "train.py"]), swept or {}, own)
        kept_inputs.keep(ctx, self.pod, 0, "lab", AttemptId(JOB, attempt), inputs)

    @property
    def places(self):
        return SimpleNamespace(ctx=self.context(Spec()), stores=[FolderStore(self.outputs)])

    def restore(self, attempts=1, number=None):
        entry = Entry(Job(id=JOB, attempts=attempts, command="python train.py"))
        return reproduce.restore(self.places, entry, self.back, number)

    def stored(self):
        """Every byte in `outputs`, unpacked."""
        files = [content for content in contents(self.outputs).values() if content]
        return b"".join(gzip.decompress(one) if one.startswith(b"\x1f\x8b") else one for one in files)

    def kept_bytes(self):
        return sum(path.stat().st_size for path in self.outputs.glob("tpuvm-code/*"))


@pytest.fixture
def world(tmp_path, monkeypatch):
    monkeypatch.setenv("TPUVM_HOME", str(tmp_path / "home"))
    return World(tmp_path)


def test_the_restored_folder_syncs_as_the_same_tree(world):
    write(world.laptop / ".gitignore", "*.bin\n")
    write(world.laptop / "data/tracked although ignored.bin", os.urandom(300_000))
    write(world.laptop / "empty", "")
    write(world.laptop / os.fsdecode(b"caf\xe9.txt"), "not UTF-8")
    write(world.laptop / "run.sh", "#!/bin/sh\r\n").chmod(0o755)
    (world.laptop / "link").symlink_to("run.sh")
    write(world.laptop / "tpuvm.yaml", "type: v2-8\n")
    world.run(config=world.laptop / "tpuvm.yaml", spot=True)
    restored = world.restore()
    files = scan(world.back, None, Events()).files
    assert {name: one for name, one in files.items() if name != "tpuvm.lock"} == world.pod.tree().files
    assert restored.gaps == []
    spec = load(Sources({}, Config(restored.config), variables={}))
    assert (spec.type, spec.spot, spec.workdir) == ("v3-8", True, world.back)
    lock = read_lock(world.back / "tpuvm.lock")
    assert lock.digest == LOCK.digest and Locker(spec, world.back).is_fresh(lock)


def test_the_settings_lead_into_the_new_folder(world, tmp_path):
    config = write(world.laptop / "configs/tpuvm.yaml", "")
    inside, outside = write(world.laptop / "site.yml", "[]"), write(tmp_path / "mine.yml", "- hosts: all")
    requirements = write(world.laptop / "requirements.txt", "numpy\n")
    definition = write(tmp_path / "env.yml", "python: '3.11'")
    world.run(config=config, playbooks=[inside, outside], requirements=requirements, env=str(definition))
    definition.unlink()
    restored = world.restore()
    spec = load(Sources({}, Config(restored.config), variables={}))
    assert (spec.workdir, spec.requirements) == (world.back, world.back / "requirements.txt")
    assert [path.read_text() for path in spec.playbooks] == ["[]", "- hosts: all"]
    assert Locker(spec, restored.config.parent).is_fresh(read_lock(world.back / "configs/tpuvm.lock"))


def test_what_is_kept_is_what_the_worker_ran_in_that_attempt(world):
    world.run()
    write(world.laptop / "train.py", "print('fixed')\n")
    world.run(attempt=1)
    assert world.restore(attempts=3).attempt.number == 1
    assert (world.back / "train.py").read_text() == "print('fixed')\n"
    world.back = world.back.with_name("first")
    world.restore(attempts=3, number=0)
    assert (world.back / "train.py").read_text() == "print('train')\n"


def test_one_tree_is_kept_once_and_an_edit_adds_little(world):
    chance = random.Random(1)
    for number in range(400):
        write(world.laptop / f"src/{number}.py", chance.randbytes(10_000))
    write(world.laptop / "src/200.weights", chance.randbytes(5_000_000))
    world.run()
    once = world.kept_bytes()
    (world.pod.homes[0] / ".tpuvm/code-packs.json").unlink()  # As on another slice.
    world.run(attempt=1)
    assert world.kept_bytes() == once
    write(world.laptop / "src/200.py", "one line\n")
    world.run(attempt=2)
    assert once < world.kept_bytes() < 1.1 * once


def test_a_new_file_changes_at_most_two_packs():
    sizes = {f"src/{number}.py": 4000 for number in range(3000)}
    before = divide(sizes)
    assert sorted(name for pack in before for name in pack) == sorted(sizes)
    for number in range(0, 3000, 150):
        assert 1 <= sum(pack not in before for pack in divide({**sizes, f"src/{number}a.py": 4000})) <= 2


def test_a_pack_that_was_deleted_is_kept_again(world):
    world.run()
    for path in world.outputs.glob("tpuvm-code/*"):
        path.unlink()
    world.run(attempt=1)
    assert world.restore(attempts=2).gaps == []


def run_with_secrets(world):
    token = "hf_" + "abcdefghijklmnopqrstuvwxyzABCDEFGH"
    write(world.laptop / "settings.py", f"KEY = '{SECRET}'\nAPI = 'not-declared-1234'\n")
    write(world.laptop / "large.bin", bytes(4 * 2**20 - 3) + SECRET.encode())
    write(world.laptop / "pasted.py", f"login('{token}')\n")
    write(world.laptop / "prod.env", "DATABASE=in-a-credential-file\n")
    job = JobSpec(["train", f"--key={SECRET}"], {"HF_TOKEN": "typed-with-var", "DB": "pg://me:pw-in-url@host"})
    world.run(
        job,
        secrets={"WANDB": SECRET},
        variables={"API_KEY": "not-declared-1234"},
        metadata={"wandb-api-key": "in-the-metadata"},
        setup=f"login {SECRET}",
    )
    return [
        SECRET,
        token,
        "not-declared-1234",
        "typed-with-var",
        "pw-in-url",
        "in-the-metadata",
        "in-a-credential-file",
    ]


def test_no_secret_is_kept_and_each_gap_is_named(world):
    values = run_with_secrets(world)
    assert [value for value in values if value.encode() in world.stored()] == []
    restored = world.restore()
    assert restored.missing == {"WANDB", "API_KEY", "WANDB_API_KEY"}
    assert all(name in " ".join(restored.gaps) for name in ("settings.py", "large.bin", "pasted.py", "prod.env"))
    assert restored.request.asked.variables == {"HF_TOKEN": "<hidden:HF_TOKEN>", "DB": "<hidden:DB>"}


def test_a_secret_that_is_exported_is_put_back(world, monkeypatch):
    run_with_secrets(world)
    for name, value in {"WANDB": SECRET, "API_KEY": "not-declared-1234"}.items():
        monkeypatch.setenv(name, value)
    restored = world.restore()
    for name in ("settings.py", "large.bin"):
        assert (world.back / name).read_bytes() == (world.laptop / name).read_bytes()
    assert yaml.safe_load(restored.config.read_text())["setup"] == f"login {SECRET}"


@pytest.mark.parametrize(
    ("today", "missing"), [("--token renewed-1234 --lr 1", set()), ("--token renewed-1234 --lr 9", {"FLAGS"})]
)
def test_a_partly_hidden_variable_is_put_back_only_if_the_rest_is_the_same(world, monkeypatch, today, missing):
    variables = {"FLAGS": "--token first-1234 --lr 1"}
    world.run(variables=variables)
    monkeypatch.setenv("FLAGS", today)
    seen = mock.Mock(about=mock.Mock(variables=masked(variables)), attempt=mock.Mock(attempt_id=AttemptId(JOB, 0)))
    restored = reproduce.restore(world.places, Entry(Job(id=JOB, attempts=1), sightings=[seen]), world.back)
    assert restored.missing == missing
    assert (today in restored.config.read_text()) == (not missing)


def test_with_keep_code_off_only_the_request_is_kept(world):
    job = JobSpec(["train", "{LR}"], {"A": "1"}, True, "0-1", hang_timeout=60, retry=RetryPolicy(3, 2))
    world.run(job, swept={"LR": "0.1"}, keep_code=False)
    assert not (world.outputs / "tpuvm-code").exists()
    request = reproduce.find_request(world.places, Entry(Job(id=JOB, attempts=1))).request
    assert request.asked.model_dump(exclude={"outputs"}) == {
        **{"argv": job.argv, "variables": {"A": "1"}, "swept": {"LR": "0.1"}, "workers": "0-1", "keep_going": True},
        **{"hang_timeout": 60, "max_preemptions": 3, "max_crashes": 2},
    }
    with pytest.raises(TpuvmError, match="`keep_code` was false"):
        world.restore()


def test_a_copy_that_cannot_be_written_is_only_a_warning(world):
    write(world.outputs / "tpuvm-code", "a file is in the way")
    world.run()
    assert "is not kept" in world.heard.text
    with pytest.raises(TpuvmError, match="there is no copy"):
        world.restore()


@pytest.mark.parametrize("number", range(4))
@pytest.mark.parametrize("harm", [os.remove, lambda path: path.write_bytes(path.read_bytes() + b" ")])
def test_a_damaged_copy_leaves_nothing_behind(world, number, harm):
    world.run()
    harm(sorted(world.outputs.glob("tpuvm-code/*"))[number])
    with pytest.raises(TpuvmError, match="is damaged") as raised:
        world.restore()
    assert "python train.py" in raised.value.hint and not world.back.exists()


def test_a_folder_with_files_is_left_alone(world):
    world.run()
    write(world.back / "notes", "mine")
    with pytest.raises(BadInput, match="not an empty folder"):
        world.restore()
    assert contents(world.back) == {"notes": b"mine"}


@pytest.mark.parametrize("name", ["../escaped", "{tmp}/escaped", ".GIT/config", "link/escaped"])
def test_a_forged_pack_cannot_write_outside_the_code(world, tmp_path, name):
    def keep(content):
        return write(world.outputs / "tpuvm-code" / hashlib.sha256(content).hexdigest(), content).name

    world.run()
    packed, link = io.BytesIO(), tarfile.TarInfo("link")
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.addfile(link)
        archive.addfile(tarfile.TarInfo(name.format(tmp=tmp_path)))
    path = world.outputs / f"tpuvm-requests/lab/{JOB}.json"
    request = json.loads(path.read_text())
    index = {"folder": "project", "packs": [keep(packed.getvalue())], "masked": [], "left_out": []}
    request["kept"]["code"] = keep(json.dumps(index).encode())
    path.write_text(json.dumps(request))
    with pytest.raises(TpuvmError, match="is damaged"):
        world.restore()
    assert not (tmp_path / "escaped").exists() and not world.back.exists()
