"""Run by test_ray.py where only loopback exists, since Ray has addresses of its own built in."""

import os
import re
import shutil
import socket
import subprocess
import urllib.request
from pathlib import Path

from tests.support import forked
from tests.support.lab import Lab, wait_until

STAGE = Path(os.environ["STAGE"])
SIZE = os.environ["SIZE"]
NODES = int(os.environ["NODES"])


def fetched(path, token):
    url = urllib.request.Request(f"http://127.0.0.1:18265/{path}", headers={"Authorization": f"Bearer {token}"})
    try:
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=10).read().decode()
    except OSError:
        return ""


def test_a_sweep_runs_on_every_worker_of_two_slices():
    assert [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))] == [], "not in a namespace"
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    lab = Lab(STAGE / "inner", os.environ["WARM_CACHE"])
    lab.command = forked.QUICK
    lab.workers_get(UV_OFFLINE="1")
    lab.network()
    shutil.copytree(STAGE / "project", lab.project, dirs_exist_ok=True)
    for name in ("east", "west"):
        lab.up(name, "--type", SIZE, "--network", "closed")
    workers = {worker["internal_ip"] for slice_workers in lab.inspect()["workers"].values() for worker in slice_workers}

    assert lab("ray", "up", "east", "west", "--json").json["nodes"] == NODES
    tags = {node["tags"][0] for node in lab.nodes()} | {vm["tags"]["items"][0] for vm in lab.inspect()["instances"]}
    links = [rule for rule in lab.our_rules() if rule["name"].endswith("-ray")]
    assert [({*rule["sourceTags"], *rule["targetTags"]}, rule.get("sourceRanges")) for rule in links] == [
        (tags, None)
    ] * 2
    assert "already runs" in lab("ray", "up", "east", code=2).err

    swept = lab("run", "east", "--worker", "0", "--", "python", "sweep.py").out
    assert set(re.findall(r"127[\d.]+", swept)) == workers and len(set(re.findall(r"loss \S+", swept))) == 4
    tunnel = lab.start("ray", "dashboard", "--port", "18265")
    token = lab("ssh", "east", "--", "cat .tpuvm/ray-token").out
    status = wait_until(lambda: fetched("api/v0/nodes", token))
    assert fetched("api/v0/nodes", "guess") == ""
    size = SIZE.replace("tpu", "v")
    names = ("TPU", f"TPU-{size}-head", f"accelerator_type:TPU-{size.partition('-')[0].upper()}", "east", "west")
    assert all(f'"{name}"' in status for name in names)
    assert '"usageStatsEnabled": false' in fetched("usage_stats_enabled", token)
    tunnel.terminate()

    assert lab("ray", "down", "--json").json == {"stopped": ["east", "west"]}
    assert not [rule for rule in lab.our_rules() if rule["name"].endswith("-ray")]
    assert subprocess.run(["pgrep", "raylet|gcs_server"]).returncode == 1
    assert lab.sh("echo ${RAY_ADDRESS-none}", "west") == ["none"] * (NODES // 2)
