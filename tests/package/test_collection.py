"""The collection in a repository that has only ansible-core, and our workers as other tools' hosts."""

import json
import os
import re
import shutil
import subprocess
import sys

import uv
import yaml

from tests.support.lab import REPOSITORY, git
from tests.support.stranger import run


def test_an_infra_repo_sets_up_hosts_without_tpuvm(bare, scratch, uv_cache):
    lab, infra, tools = bare, shutil.copytree(REPOSITORY / "examples/infra", scratch / "infra"), scratch / "tools"
    run(uv.find_uv_bin(), "venv", "-q", "--python", sys.executable, tools)
    install = ["pip", "install", "-q", "--compile-bytecode", "--cache-dir", uv_cache, "--python", tools]
    run(uv.find_uv_bin(), *install, "ansible-core")
    variables = {**os.environ, "ANSIBLE_HOME": str(scratch / "ansible"), "LC_ALL": "C.UTF-8", "PYTHONPATH": ""}

    def ansible(program, *arguments):
        return run(tools / f"bin/ansible-{program}", *arguments, cwd=infra, env=variables, stdin=subprocess.DEVNULL)

    def changes(*arguments):
        return [
            int(count) for count in re.findall(r"changed=(\d+)", ansible("playbook", "-i", "hosts.yml", *arguments))
        ]

    fork = shutil.copytree(REPOSITORY / "playbooks", scratch / "fork/playbooks").parent
    for line in ("init -q", "add .", "commit -qm all"):
        git(fork, *line.split())
    (infra / "requirements.yml").write_text(
        (infra / "requirements.yml").read_text().replace("/PATH/TO/tpuvm", str(fork))
    )
    ansible("galaxy", "collection", "install", "-r", "requirements.yml")

    lab.configure(type="v4-16", requirements=["six"])
    lab.up()
    (infra / "hosts.yml").write_text(lab("inventory").out)
    assert yaml.safe_load(lab("inventory", "lab").out) == lab("inventory", "--json").json
    assert json.loads(ansible("inventory", "-i", "hosts.yml", "--list"))["lab"]["hosts"] == ["lab.0", "lab.1"]
    locked = ["site.yml", "-e", f"tpuvm_lock={lab.project}/tpuvm.lock", "--limit", "lab.1"]
    repo = {"url": str(fork), "name": "fork", "commit": git(fork, "rev-parse", "HEAD")}
    locked += ["-e", json.dumps({"repos_wanted": [repo]})]
    before = sorted(lab.worker_home(1).glob("*")), sorted(lab.worker_home(1).glob(".tpuvm/[bel]*"))
    assert changes(*locked, "--check") == [6] and not (lab.worker_home(1) / ".tpuvm/bin").exists()
    assert (sorted(lab.worker_home(1).glob("*")), sorted(lab.worker_home(1).glob(".tpuvm/[bel]*"))) == before
    assert changes(*locked) == [6] and (lab.worker_home(1) / "fork/playbooks").is_dir()
    assert changes(*locked) == [0]
    line = "python -c 'import six' && echo $TPUVM_WORKER/$TPUVM_WORKER_COUNT $TEAM && cat README.txt"
    assert lab("ssh", "--worker", "1", "--", line).out == "1/2 speech\nThis is worker 1 of the speech team.\n"

    shutil.rmtree(scratch / "ansible/collections")
    ansible("galaxy", "collection", "build", REPOSITORY / "playbooks", "--output-path", scratch)
    ansible("galaxy", "collection", "install", next(scratch.glob("tpuvm-workers-*.tar.gz")))
    ssh = {
        "ansible_ssh_args": f"-F '{lab.home}/slices/lab/ssh_config'",
        "ansible_pipelining": True,
        "internal_ip": "10.0.0.2",
    }
    (infra / "hosts.yml").write_text(yaml.safe_dump({"pod": {"hosts": {"lab.0": ssh}}}))
    assert changes("tpuvm.workers.apply", "-e", "tpuvm_env=jax-0.10 variables_pod=pod") == [3]
    line = "python -c 'import jax; print(jax.__version__)'; echo $TPUVM_WORKER_ADDRESSES"
    assert lab("ssh", "--", line).out == "0.10.2\n10.0.0.2\n"


def test_aliases_stay_right_when_a_slice_is_made_anew(bare):
    lab, config = bare, bare.write("../laptop/.ssh/config", "Host mine\r\n  User me\r\n")
    lab.variables["HOME"] = str(config.parents[1])
    lab.configure(type="v4-16")
    lab.up()
    printed = lab.write("../printed", lab("ssh-config").out)
    assert "Host lab.1" in printed.read_text() and config.read_bytes() == b"Host mine\r\n  User me\r\n"
    assert [lab("ssh-config", "--install", "--json").json["added"] for _ in range(2)] == [True, False]
    assert re.fullmatch(rb"Include [^\n]*\nHost mine\r\n  User me\r\n", config.read_bytes())
    for _ in range(2):
        hostname = lab.inspect()["workers"]["lab"][1]["hostname"]
        assert [run("ssh", "-F", path, "lab.1", "hostname").strip() for path in (printed, config)] == [hostname] * 2
        lab("local", "preempt", "lab")
        lab("up")
