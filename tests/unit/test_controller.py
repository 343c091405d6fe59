"""What is decided about a controller in the cloud, and what is sent to it."""

import io
import json
import os
import re
import subprocess
import sys
import tarfile
import threading
import time
import tomllib
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from provision.cloud.failures import CloudError, Kind
from provision.cloud.firewall import SSH, Flow, verdicts
from provision.cloud.gce.controller_vms import ControllerOrder, instance_body, vm_from, vm_name
from provision.cloud.group import Group
from provision.cloud.model import Leftover, Rule, Slice
from provision.cloud.states import State
from provision.controller import build, create, handover, inventory
from provision.controller.model import Assignment, Choice, ControllerGone, Work, wind_down_time
from provision.controller.on_vm import boot, main, rights
from provision.controller.on_vm.folder import ControllerFolder
from provision.controller.on_vm.hosted import Hosted
from provision.controller.on_vm.main import Step
from provision.errors import BadInput
from provision.filesync.user_files import UserFiles
from provision.job_service import logs
from provision.job_system.model import Job, JobState, QueueStatus
from provision.operations import status
from provision.secret import Secret
from provision.slices.cleanup import DeletionPlan
from provision.slices.firewall_plan import Needs, plan_rules
from provision.slices.labels import Identity
from provision.spec.model import Spec
from tests.support.lab import REPOSITORY

NETWORK = "projects/p/global/networks/default"
NOON = datetime(2026, 12, 1, 12, tzinfo=UTC)
STORED = REPOSITORY / "tests/stored/controller-1"
ORDER = ControllerOrder(
    serves="lab",
    zone="us-east5-a",
    network=NETWORK,
    subnetwork=None,
    external_ip=True,
    service_account=None,
    labels=Identity("p", "us-east5-a", "lab-controller", "ada").labels,
    tags=["t"],
    metadata={"tpuvm-controller": json.dumps({"work": "queue"})},
    ends_at=NOON + timedelta(days=7),
)


def made(order=ORDER, status="RUNNING"):
    known = {"id": 7, "zone": f"zones/{order.zone}", "status": status, "creationTimestamp": NOON.isoformat()}
    return vm_from({**instance_body(order), **known}, "p")


def test_the_lock_satisfies_every_dependency_and_names_no_index():
    text = build.LOCK.read_text()
    entries = [entry for entry in text.replace("\\\n", " ").splitlines() if not entry.startswith("#")]
    pins = dict(re.match(r"([\w.-]+)==(\S+)", entry).groups() for entry in entries)
    assert all(re.search(r"--hash=sha256:[0-9a-f]{64}", entry) for entry in entries)
    assert "tpuvm" not in pins and "://" not in text
    for wanted in map(
        Requirement, tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["dependencies"]
    ):
        pinned = pins.get(canonicalize_name(wanted.name))
        assert pinned and pinned in wanted.specifier, f"{wanted}: run scripts/lock_tools.py controller"


def test_the_packed_build_finds_its_data_and_packs_itself_the_same(tmp_path):
    """A checkout is packed as a wheel is laid out, so this also packs from an installed tpuvm."""
    with tarfile.open(fileobj=io.BytesIO(build.packed())) as archive:
        archive.extraction_filter = lambda member, path: member  # Debian 12's Python takes no `filter`.
        archive.extractall(tmp_path)
    script = (
        "from provision import resources; from provision.controller import build; "
        "print(resources.CHECK_SCRIPT, resources.TEMPLATES / 'ssh_config.j2', build.LOCK, build.digest(), sep='\\n')"
    )
    *paths, digest = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).splitlines()
    assert all(Path(path).is_relative_to(tmp_path) and Path(path).exists() for path in paths)
    assert digest == build.digest()


def test_google_is_asked_to_delete_the_vm_at_a_fixed_time():
    body = instance_body(ORDER)
    assert body["scheduling"]["terminationTime"] == "2026-12-08T12:00:00+00:00"
    assert body["scheduling"]["instanceTerminationAction"] == "DELETE" and body["disks"][0]["autoDelete"]
    assert body["serviceAccounts"] == [
        {"email": "default", "scopes": ["https://www.googleapis.com/auth/cloud-platform"]}
    ]
    assert body["labels"] == {"managed-by": "tpuvm", "tpuvm-owner": "ada", "tpuvm-controller": "lab"}
    assert "accessConfigs" not in instance_body(replace(ORDER, external_ip=False))["networkInterfaces"][0]


def test_long_names_give_vms_that_google_takes_and_that_differ():
    first, second = vm_name("a" * 57 + "b"), vm_name("a" * 57 + "c")
    assert first != second and len(first) == 63


def test_under_systemd_the_startup_script_makes_one_unit_that_is_always_restarted(tmp_path):
    calls, tools = tmp_path / "calls", tmp_path / "run/systemd/system"
    tools.mkdir(parents=True)
    for name, body in {
        "systemd-run": f'printf "%s\\n" "$@" >> "{calls}"',
        "systemctl": f'[ -e "{calls}" ] && echo loaded || echo not-found',
        "setsid": "exit 1",
    }.items():
        (tools / name).write_text(f"#!/bin/sh\n{body}\n")
        (tools / name).chmod(0o755)
    script = create.startup_script("example.org:p", "us-east5-a", "lab", "ada_example_org")
    variables = {"PATH": f"{tools}:{os.environ['PATH']}", "TPUVM_SYSTEM_ROOT": str(tmp_path)}
    for _ in range(2):
        subprocess.run(["bash"], input=script, text=True, check=True, env=variables)
    words = calls.read_text().splitlines()
    assert words.count("--unit") == 1
    assert {"Restart=always", "StartLimitIntervalSec=0", "After=network-online.target"} <= set(words)
    assert Path(words[-3]).read_text().strip() == Path(boot.__file__).read_text().strip()
    assert words[-2:] == [
        f"{tmp_path}/home/ada_example_org/.tpuvm-controller",
        "projects/example.org:p/zones/us-east5-a/instances/lab-controller",
    ]


@pytest.mark.parametrize(
    ("slices", "tried"),
    [
        (["us-east5-a", "europe-west4-b"], ["us-east5-a", "europe-west4-b", "us-east5-b"]),
        (["us-central1-ai1a"], ["us-central1-b"]),
    ],
)
def test_the_vm_is_made_near_the_slices(slices, tried):
    assert create.zones_near(slices) == tried


@pytest.mark.parametrize(
    ("place", "lifetime", "complaint"),
    [
        (None, 3600, "is for --controller cloud"),
        ("here", 3600, "is for --controller cloud"),
        ("cloud", 0, "30s to 120d"),
        ("cloud", 121 * 86400, "30s to 120d"),
        ("moon", None, "here or cloud"),
    ],
)
def test_bad_choices_are_refused(place, lifetime, complaint):
    with pytest.raises(BadInput, match=complaint):
        Choice(place, lifetime)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({}, "needs `outputs`"),
        ({"outputs": "gs://b1/o", "image": "mine"}, "gs:// `image_store`"),
        ({"outputs": "gs://b1/o", "image_store": "s3://b1/i"}, "gs:// `image_store`"),
    ],
)
def test_settings_that_need_this_machine_are_refused(settings, complaint):
    with pytest.raises(BadInput, match=complaint):
        handover.check_settings(Spec(**settings))


@pytest.mark.parametrize(
    ("owner", "work", "network", "complaint"),
    [
        ("bob", Work.QUEUE, "default", "belongs to ada"),
        ("ada", Work.RECOVERY, "default", "is running a queue"),
        ("ada", Work.QUEUE, "other", "cannot reach slices on other"),
    ],
)
def test_work_does_not_join_a_controller_that_cannot_do_it(owner, work, network, complaint):
    ctx = SimpleNamespace(owner=owner, name="lab", cloud=SimpleNamespace(project="p"))
    with pytest.raises(BadInput, match=complaint):
        handover.check_fits(ctx, made(), work, Spec(network=network))


@pytest.mark.parametrize(("lifetime", "margin"), [(7 * 86400, 600), (300, 60)])
def test_it_winds_down_before_google_deletes_it(lifetime, margin):
    assert wind_down_time(1000, 1000 + lifetime) == 1000 + lifetime - margin


@pytest.mark.parametrize(
    ("was_given", "is_over", "age", "seconds_left", "step"),
    [
        (False, False, 10, 100, Step.WAIT),
        (False, False, 4000, 100, Step.LEAVE),
        (False, False, 10, 0, Step.LEAVE),
        (True, False, 4000, 100, Step.RUN),
        (True, False, 10, 0, Step.WIND_DOWN),
        (True, True, 10, 100, Step.LEAVE),
        (True, True, 10, 0, Step.LEAVE),
    ],
)
def test_the_next_step(was_given, is_over, age, seconds_left, step):
    assert main.next_step(was_given=was_given, is_over=is_over, age=age, seconds_left=seconds_left) is step


@pytest.fixture
def folder(tmp_path):
    assignment = Assignment("lab", Work.QUEUE, "us-east5-a", {}, time.time() + 3600, "")
    (tmp_path / "assignment.json").write_text(json.dumps(assignment.to_stored()))
    return ControllerFolder(tmp_path)


class Jobs:
    def __init__(self, waiting):
        self.waiting, self.done = waiting, []

    def was_given(self):
        return True

    def is_over(self):
        return not self.waiting

    def run(self):
        self.done += self.waiting
        self.waiting = []


def test_work_that_is_added_as_the_last_job_ends_is_either_done_or_refused(folder, no_sleep):
    jobs = Jobs([])
    with folder.work_lock():
        controller = threading.Thread(target=main.serve, args=(folder, jobs))
        controller.start()
        controller.join(0.05)
        folder.require_open()
        jobs.waiting = ["late"]
    controller.join()
    assert jobs.done == ["late"]
    with pytest.raises(ControllerGone):
        folder.require_open()


def test_a_vm_that_nobody_sets_up_deletes_itself(tmp_path, monkeypatch):
    deleted = []
    monkeypatch.setattr(boot, "ABANDONED_SECONDS", -1)
    monkeypatch.setattr(boot, "delete_this_vm", deleted.append)
    boot.main(str(tmp_path), "projects/p/zones/z/instances/lab-controller")
    assert deleted == ["projects/p/zones/z/instances/lab-controller"]


@pytest.mark.parametrize(
    ("missing", "fixes"),
    [
        ([], []),
        (
            ["b.two"],
            ["gcloud projects add-iam-policy-binding p --member user:c@p --role roles/b"],
        ),
        (None, []),
        (CloudError(Kind.UNCERTAIN, "No answer."), []),
    ],
)
def test_a_missing_right_comes_with_the_command_that_grants_it(missing, fixes):
    needed = [rights.Right("a", "roles/a", ("a.one",)), rights.Right("b", "roles/b", ("b.one", "b.two"))]
    access, events = SimpleNamespace(missing_permissions=mock.Mock(side_effect=[missing])), mock.Mock()
    lacks = rights.lacks_among(needed, access, "p", "c@p", events)
    assert [lack.fix for lack in lacks] == fixes
    assert events.warning.called != isinstance(missing, list), "what cannot be asked is a warning"


@pytest.mark.parametrize("limits", [{"ssh_sources": ("203.0.113.0/24",)}, {"through_iap": True}])
@pytest.mark.parametrize("others", [[], [Rule("default-allow-ssh", NETWORK, True, SSH, 65534, ("0.0.0.0/0",))]])
def test_the_controller_gets_through_to_workers_also_after_the_users_next_up(limits, others):
    identity = Identity("p", "us-east5-a", "lab", "ada")
    needs = Needs(identity, NETWORK, frozenset([identity.tag]), ("10.0.0.2",), False, **limits)
    rules = {rule.name: rule for rule in others}
    for asked in (needs, replace(needs, controller="10.0.0.9"), needs):
        plan = plan_rules(asked, list(rules.values()))
        assert not plan.remove and not plan.outranked
        rules.update({rule.name: rule for rule in plan.put})
    flow = Flow(SSH, ("10.0.0.9/32",), needs.addresses, needs.tags)
    assert [verdict.allowed for verdict in verdicts(rules.values(), flow)] == [True]


def test_gc_takes_stopped_controllers_and_spares_what_running_ones_look_after():
    def dead(name):
        return Group(name, "us-east5-a", [Slice(name, "us-east5-a", "v3-8", State.ENDED)])

    def rule_of(name):
        whose = Identity("p", "us-east5-a", name, "ada")
        return Rule(whose.rule_name("ssh"), NETWORK, True, SSH, description=whose.description)

    running, stopped = made(), made(replace(ORDER, serves="old"), "TERMINATED")
    rules = [rule_of(name) for name in ("lab", "lab-controller", "old", "gone-controller")]
    plan = DeletionPlan([dead("lab"), dead("old")], rules)
    mine = inventory.with_controllers(plan, [running, stopped], "ada")
    assert (mine.controllers, mine.groups, mine.rules) == ([stopped], [dead("old")], rules[2:])
    assert inventory.with_controllers(plan, [running, stopped], "bob").controllers == []


def test_gc_spares_the_templates_that_a_controller_is_about_to_use():
    names = ("lab", "lab-q12", "lab-quick", "other-q0")
    leftovers = [Leftover(name, "us-east5-a", "ada", "compute-engine", "template", name) for name in names]
    plan = inventory.with_controllers(DeletionPlan([], [], leftovers=leftovers), [made()], "ada")
    assert plan.leftovers == leftovers[2:]


def test_a_controller_is_listed_with_every_key_of_a_slice(monkeypatch):
    monkeypatch.setattr(inventory.vms, "listed", lambda ctx: ([made()], []))
    clock = SimpleNamespace(now=lambda: NOON + timedelta(hours=100))
    (row,) = inventory.summaries(SimpleNamespace(clock=clock, local=False, given_zones=[]))
    of_slice = status.summary(Group("lab", "z", [Slice("lab", "z", "v3-8", State.READY)]), local=False)
    assert set(row) == {*of_slice, "controller_of"}
    assert (row["controller_of"], row["cost_so_far"]) == ("lab", 1.78)


def test_secrets_and_files_travel_whole():
    odd = Secret("a\nb\udcff")
    files = UserFiles({"bin/x": (b"\xff\0", True)}, {"A": odd}, {"A": odd}, {"https://h": ("me", odd)})
    assert UserFiles.from_stored(json.loads(json.dumps(files.to_stored()))) == files


def test_what_the_first_controllers_stored_still_opens():
    assert ControllerFolder(STORED).assignment == Assignment(
        "lab", Work.QUEUE, "us-east5-a", {"outputs": "gs://results/runs"}, 1796731200.0, "0123456789abcdef"
    )
    vm = made(replace(ORDER, metadata={"tpuvm-controller": (STORED / "metadata.json").read_text()}))
    assert (vm.purpose["work"], vm.purpose["login"], vm.purpose["outputs"]) == (Work.QUEUE, "ada", "gs://results/runs")
    assert Spec.model_validate(vm.purpose["access"]).jump_host == "gate.example.org"


@pytest.mark.parametrize("found", [None, made()])
def test_a_controller_that_down_deletes_while_it_is_set_up_is_not_made_again(fake, monkeypatch, found):
    """One that was there before may have finished its work just then, and is replaced once."""
    make = mock.Mock(return_value=made())
    monkeypatch.setattr(handover.vms, "find", mock.Mock(side_effect=[found, None, None]))
    monkeypatch.setattr(handover.vms, "api", lambda ctx: mock.Mock(**{"refresh.return_value": None}))
    monkeypatch.setattr(handover, "_make", make)
    monkeypatch.setattr(handover, "_give", mock.Mock(side_effect=ControllerGone("it is gone")))
    with pytest.raises(ControllerGone, match="was deleted"):
        handover.hand_over(fake.context(), Work.QUEUE, Spec(), ["us-east5-a"], Choice(), mock.Mock())
    assert make.call_count == 1


def test_a_controller_at_the_end_of_its_lifetime_cancels_waiting_jobs_and_spares_running_ones(
    fake, folder, monkeypatch
):
    jobs = [Job(id=state, state=JobState(state), slice=f"of-{state}") for state in ("succeeded", "queued", "running")]
    hosted = Hosted(fake.context(), folder)
    hosted._store, hosted.local = mock.Mock(), mock.Mock(**{"peek.return_value": QueueStatus(name="lab", jobs=jobs)})
    monkeypatch.setattr("provision.controller.on_vm.hosted.teardown", teardown := mock.Mock())
    monkeypatch.setattr("provision.job_system.runner.process.record_once", record := mock.Mock())
    hosted.wind_down()
    assert [call.args[0] for call in hosted._store.cancel.call_args_list] == ["queued"]
    assert teardown.survey_queue.call_args.kwargs["sparing"] == {"of-running"} and record.called


def test_output_that_a_second_place_sends_again_is_shown_once():
    shown = []
    relay = logs._Relay(lambda: lambda worker, stream, chunk: shown.append(chunk))
    for chunks in ([b"ab"], [b"a", b"bc", b"d"]):
        relay.start_over()
        for chunk in chunks:
            relay(0, "stdout", chunk)
    assert shown == [b"ab", b"c", b"d"]
