"""Host keys, and what is said when SSH fails."""

import shutil

import pytest

from tests.support.lab import PROJECT, wait_until


@pytest.mark.usefixtures("quick")
def test_keys_come_from_the_api_and_any_other_is_refused(lab):
    lab.configure(type="v4-16", boot_timeout="15s")
    assert "first use" not in lab.up().err

    root = lab.root(1)
    lab.cloud.steer("wipe", name="lab", worker=1)
    wait_until(lambda: not (root / "home/ada").exists())
    assert "worker 1: it is not set up; run `tpuvm up`" in lab("run", "--", "true", code=1).err
    changes = lab("up", "--json").json["changes"]
    assert "install base on worker 1" in changes and all(change.endswith("worker 1") for change in changes)

    lab.cloud.steer("drop-links", name="lab", worker=0, impostor=True)
    assert "a host key that Google does not confirm" in lab("run", "--", "touch ~/reached", code=1).err
    lab.conditions(guest_attributes="blocked")
    assert "a host key that Google does not confirm" in lab("up", code=1).err
    assert not (lab.worker_home(0) / "reached").exists() and not (lab.worker_home(1) / "reached").exists()


@pytest.mark.parametrize(("mode", "why"), [("blocked", "are blocked"), ("never", "never appeared")])
@pytest.mark.usefixtures("quick")
def test_first_use_is_trusted_only_without_guest_attributes(lab, mode, why):
    lab.conditions(guest_attributes=mode)
    lab.configure(boot_timeout="10s")
    err = lab.up().err
    assert "trusted on first use" in err and why in err
    lab.cloud.steer("drop-links", name="lab", worker=0, impostor=True)
    assert "ssh-keygen -R" in lab("run", "--", "true", code=1).err


@pytest.mark.usefixtures("quick")
def test_a_failure_is_diagnosed(lab):
    lab.network()
    lab.configure(network="closed", boot_timeout="5s")
    lab.conditions(pace=0.7)  # sshd and its keys come well after READY
    assert "open from everywhere" in lab.up().err
    lab.conditions(pace=0.05)

    lab.cloud.steer("fields", name="lab", fields={"metadata": {}})
    lab.cloud.steer("drop-links", name="lab", worker=0)
    refused = lab("run", "--", "true", code=1).err
    assert "refused our SSH key" in refused and "`tpuvm up lab` adds your key" in refused
    assert lab("up", "--json").json["changes"] == ["add your SSH key to lab"]

    (rule,) = lab.our_rules()
    lab.cloud.call("DELETE", f"/compute/v1/projects/{PROJECT}/global/firewalls/{rule['name']}")
    wait_until(lambda: not lab.our_rules())
    lab.cloud.steer("drop-links", name="lab", worker=0)
    assert "no firewall rule admits it" in lab("run", "--", "true", code=1).err

    lab("local", "preempt", "lab")
    shutil.rmtree(lab.home / "key")  # a new key does no harm
    assert "'lab' (local) was preempted" in lab("run", "--", "true", code=1).err


def test_a_key_that_differs_needs_the_users_choice(bare):
    bare.conditions(guest_attributes="differs")
    bare.configure(boot_timeout="8s")
    refusal = bare.up(code=1).err
    assert "a host key that Google does not confirm" in refusal and "--host-keys first-use" in refusal
    assert "trusted on first use" in bare("up", "--host-keys", "first-use").err
    assert "first use" not in bare("up").err

    bare.cloud.steer("drop-links", name="lab", worker=0, impostor=True)
    for _ in range(2):  # A second try must not count as a first use.
        assert "ssh-keygen -R" in bare("up", code=1).err

    bare.conditions(guest_attributes="normal")
    root = bare.root()
    bare.cloud.steer("wipe", name="lab", worker=0)
    wait_until(lambda: not (root / "home/ada").exists())
    bare("up", env={"TPUVM_BOOT_TIMEOUT": "2m"})


@pytest.mark.parametrize(
    ("host_keys", "conditions"),
    [("auto", {"guest_attributes": "stale"}), ("required", {"unpublished_status": "NOT_FOUND"})],
)
def test_a_new_slice_has_the_whole_boot_timeout_to_publish_its_key(bare, host_keys, conditions):
    bare.conditions(host_key_delay=7, **conditions)
    bare.configure(boot_timeout="25s", host_keys=host_keys)
    assert "first use" not in bare.up().err


def test_required_keys_are_never_trusted_on_first_use(bare):
    bare.conditions(guest_attributes="blocked")
    bare.configure(host_keys="required")
    assert "guest attributes are blocked" in bare.up(code=1).err
    assert not bare.inspect()["workers"]["lab"][0]["logins"]
