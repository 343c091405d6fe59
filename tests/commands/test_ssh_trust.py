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
