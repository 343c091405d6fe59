"""A user with a project, a home of their own and a local cloud, who types tpuvm commands."""

import json
import os
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import requests
import yaml

from provision.agent import chips
from provision.localcloud import control
from tests.support import forked

REPOSITORY = Path(__file__).resolve().parents[2]
PROJECT = control.PROJECT
ZONE = "europe-west4-a"
TPUVM = [sys.executable, "-m", "provision"]


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while True:
        asked = time.monotonic()
        if result := condition():
            return result
        now = time.monotonic()
        assert now < deadline, "it never happened"
        # A condition that runs a command would otherwise keep a core busy for the whole wait.
        time.sleep(min(max(2 * (now - asked), 0.05), 1))


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "protocol.file.allow=always"]
    command = ["git", *identity, *map(str, arguments)]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout.strip()


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class User:
    def __init__(self, folder, **variables):
        self.folder = Path(folder)
        self.home = self.folder / "tpuvm home with spaces and a name that is far too long for a socket"
        self.project = self.folder / "project"
        self.project.mkdir(parents=True)
        git(self.project, "init", "-q")
        self.command = TPUVM
        self.variables = {"TPUVM_HOME": str(self.home), "TPUVM_OWNER": "ada", "TPUVM_SSH_USER": "ada", **variables}

    def environment(self, **variables):
        return {name: value for name, value in {**os.environ, **self.variables, **variables}.items() if value}

    def start(self, *arguments, env=None, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        command = [*self.command, *map(str, arguments)]
        return subprocess.Popen(command, cwd=self.project, env=self.environment(**env or {}), text=True, **pipes)

    def background(self, *arguments):
        """Like `start`, but with the imports done. Use `start` where the streams or the exit itself are the subject."""
        return forked.Background(self.command, list(map(str, arguments)), self.project, self.environment())

    def __call__(self, *arguments, code=0, timeout=500, env=None):
        words, variables = list(map(str, arguments)), self.environment(**env or {})
        result = Result(*forked.run_forked(self.command, words, self.project, variables, timeout))
        crash = self.home / "crash.log"
        assert "\nTraceback" not in f"\n{result.err}" and not crash.exists(), (
            crash.read_text() if crash.exists() else result.err
        )
        assert code in (None, result.code), f"exit {result.code}\n{result.out}\n{result.err}"
        return result

    def write(self, name, content):
        path = self.project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def configure(self, **settings):
        self.write("tpuvm.yaml", yaml.safe_dump({"name": "lab", "type": "v3-8", **settings}))

    def sh(self, line, *options, **keywords):
        """Each worker's standard output."""
        return [worker["stdout"].strip() for worker in self("run", *options, "--json", "--", line, **keywords).json]


class Lab(User):
    def __init__(self, folder, cache=""):
        super().__init__(folder)
        self.cloud = forked.start_cloud(self.home / "local")
        self.worker_variables = {"UV_CACHE_DIR": str(cache)}
        self.conditions(pace=0.05, worker_variables=self.worker_variables)

    def close(self):
        self("local", "stop")

    def colleague(self, name):
        """Someone on another machine, to whom this cloud is Google."""
        user = User(self.folder / name, **self.cloud.settings(), TPUVM_OWNER=name, TPUVM_SSH_USER=name)
        user.command = self.command
        return user

    def up(self, *arguments, **options):
        return self("up", "--local", *arguments, **options)

    def conditions(self, **conditions):
        self.cloud.steer("conditions", **conditions)

    def workers_get(self, **variables):
        """For workers made from now on. An empty value removes a variable."""
        self.worker_variables.update(variables)
        self.conditions(worker_variables=self.worker_variables)

    def inspect(self):
        return self.cloud.steer("inspect")

    def nodes(self):
        return self.inspect()["nodes"]

    def our_rules(self):
        return [rule for rule in self.inspect()["rules"] if rule["name"].startswith("tpuvm-")]

    def leftovers(self):
        state = self.inspect()
        kinds = ("nodes", "requests", "instances", "groups", "templates", "policies", "boot_disks")
        return [thing["name"] for things in (*map(state.get, kinds), self.our_rules()) for thing in things]

    def mutations(self):
        return [call for call in self.inspect()["calls"] if call["mutating"]]

    def creates(self):
        """The zone of each create call."""
        create = r"(?:locations|zones)/([^/]+)/(nodes|queuedResources|instances|instanceGroupManagers)$"
        found = (re.search(create, call["path"]) for call in self.mutations())
        return [match[1] for match in found if match]

    def root(self, worker=0, name="lab"):
        return Path(self.inspect()["workers"][name][worker]["root"])

    def worker_home(self, worker=0, name="lab", login="ada"):
        return self.root(worker, name) / "home" / login

    def lockers(self, path):
        return chips.lockers(str(path))

    def read_bucket(self, name):
        endpoint = self.variables["CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE"]
        return requests.get(f"{endpoint}b/bucket/o/{quote(name, safe='')}?alt=media", timeout=30).content

    def network(self, name="closed", project=PROJECT):
        self.cloud.steer("network", project=project, name=name)

    def add_rule(self, name, network="closed", **fields):
        body = {"name": name, "network": network, **fields}
        self.cloud.call("POST", f"/compute/v1/projects/{PROJECT}/global/firewalls", body)

    def foreign_node(self, name, zone=ZONE, **fields):
        """A slice made behind tpuvm's back."""
        body = {"acceleratorType": "v3-8", "runtimeVersion": "tpu-ubuntu2204-base", **fields}
        body.setdefault("networkConfig", {"enableExternalIps": True})
        self.cloud.call("POST", f"/v2/projects/{PROJECT}/locations/{zone}/nodes?nodeId={name}", body)
        path = f"/v2/projects/{PROJECT}/locations/{zone}/nodes/{name}"
        wait_until(lambda: self.cloud.call("GET", path)["state"] == "READY")
