"""One Ansible run: a scrubbed environment in, progress and each worker's failure out."""

import json
import os
import re
import shlex
import sys
import tempfile
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TextIO

import yaml

from provision.events import Events
from provision.resources import COLLECTION
from provision.secret import Secret, redact
from provision.ssh.fleet import Fleet
from provision.state import home

_SECONDS = 6 * 3600
_MOST_FORKS = 50
_LOGS_KEPT = 20
# What ssh, a jump host or gcloud's tunnel needs. ansible-runner writes the environment to disk, so no more passes.
_PASSED_ON = re.compile(r"PATH|HOME|USER|LOGNAME|TMPDIR|SSH_AUTH_SOCK|SSL_CERT_\w+|CLOUDSDK_(CONFIG|PYTHON)|PYTHONPATH")


@dataclass(frozen=True)
class Failure:
    role: str
    task: str
    cause: str
    unreachable: bool = False


@dataclass
class Run:
    log: Path
    failures: dict[int, Failure] = field(default_factory=dict)
    broke: str = ""  # why Ansible itself failed, where no worker is to blame


class _Literal(dict[str, Any]):
    """Variables whose text Ansible must never treat as a template."""


class _Dumper(yaml.SafeDumper):
    def represent_literal(self, variables: _Literal) -> yaml.Node:
        return self.represent_mapping("!unsafe", variables)

    def ignore_aliases(self, data: object) -> bool:
        return True


_Dumper.add_representer(_Literal, _Dumper.represent_literal)


def _write_inventory(path: Path, fleet: Fleet, shared: dict[str, Any], workers: dict[int, dict[str, Any]]) -> None:
    connection = {"ansible_python_interpreter": "python3", "ansible_ssh_args": shlex.join(["-F", str(fleet.config)])}
    hosts = {fleet.alias(index): _Literal(variables) for index, variables in workers.items()}
    group = {"hosts": hosts, "vars": _Literal({**connection, **shared})}
    path.write_text(yaml.dump({"all": {"children": {"workers": group}}}, Dumper=_Dumper))


def _settings(scratch: Path, own_playbook: bool) -> dict[str, str]:
    """Our collection comes first, so that an installed copy of another version cannot take over."""
    (scratch / "ansible_collections/tpuvm").mkdir(parents=True)
    (scratch / "ansible_collections/tpuvm/workers").symlink_to(COLLECTION)
    (scratch / "empty.cfg").touch()
    theirs = os.environ.get("ANSIBLE_COLLECTIONS_PATH", "~/.ansible/collections:/usr/share/ansible/collections")
    settings = {
        "ANSIBLE_COLLECTIONS_PATH": f"{scratch}:{theirs}",
        "ANSIBLE_HOME": str(scratch),
        "ANSIBLE_LOCAL_TEMP": str(scratch / "tmp"),
        "ANSIBLE_PIPELINING": "true",
        "ANSIBLE_HOST_KEY_CHECKING": "true",
        "ANSIBLE_TIMEOUT": "30",
        "ANSIBLE_NOCOLOR": "1",
        "LC_ALL": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",
    }
    if own_playbook:
        return {**settings, "ANSIBLE_CONFIG": str(scratch / "empty.cfg")}
    paths = {name: os.environ[name] for name in ("ANSIBLE_CONFIG", "ANSIBLE_ROLES_PATH") if name in os.environ}
    (scratch / "roles").symlink_to(Path.home() / ".ansible/roles")  # still found, though ANSIBLE_HOME has moved
    return {**settings, **paths}


def _new_log(name: str) -> Path:
    folder = home.folder("slices", name, "logs")
    for old in sorted(folder.iterdir())[:-_LOGS_KEPT]:
        old.unlink(missing_ok=True)
    return folder / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.log"


def play(
    fleet: Fleet, playbook: Path, shared: dict[str, Any], workers: dict[int, dict[str, Any]],
    secrets: Iterable[Secret], events: Events,
) -> Run:  # fmt: skip
    from ansible_runner import Runner, RunnerConfig

    run = Run(_new_log(fleet.name))
    own_playbook = playbook.is_relative_to(COLLECTION)
    with tempfile.TemporaryDirectory(dir=home.folder("cache")) as folder, open(run.log, "a", encoding="utf-8") as log:
        scratch = Path(folder)
        _write_inventory(scratch / "inventory.yml", fleet, shared, workers)
        settings = _settings(scratch, own_playbook)
        config = RunnerConfig(
            private_data_dir=folder,
            project_dir=folder if own_playbook else str(playbook.parent),
            playbook=str(playbook),
            inventory=str(scratch / "inventory.yml"),
            forks=min(len(workers), _MOST_FORKS),
            envvars=settings,
            quiet=True,
            timeout=_SECONDS,
            fact_cache_type="memory",
            settings={"suppress_output_file": True, "suppress_ansible_output": True, "job_timeout": _SECONDS},
        )
        config.prepare()
        inherited = {name for name, value in os.environ.items() if config.env.get(name) == value} - set(settings)
        config.env = {
            name: value for name, value in config.env.items() if name not in inherited or _PASSED_ON.fullmatch(name)
        }
        config.command[:1] = [sys.executable, "-P", "-m", "ansible.cli.playbook"]
        listener = _Listener(run, {fleet.alias(index): index for index in workers}, log, list(secrets), events)
        status, _ = Runner(config, event_handler=listener.hear).run()
        if status != "successful" and not run.failures:
            run.broke = "\n".join(listener.complaints[-12:]) or f"Ansible ended with the status {status!r}"
    return run


@dataclass
class _Listener:
    run: Run
    indexes: dict[str, int]
    log: TextIO
    secrets: list[Secret]
    events: Events
    complaints: list[str] = field(default_factory=list)
    notices: set[str] = field(default_factory=set)

    def hear(self, event: dict[str, Any]) -> bool:
        """Returns False, so that ansible-runner stores no event: ours is the only log, and it has no secrets."""
        kind, facts = event.get("event", ""), event.get("event_data", {})
        if text := redact(event.get("stdout", "").replace("\r\n", "\n").strip(), self._spellings()):
            print(text, file=self.log, flush=True)
            self.events.detail(text)
            if kind in ("error", "verbose"):
                self.complaints += text.splitlines()
        if kind == "playbook_on_stats":  # failures that a `rescue` made good do not count
            failed = {*facts.get("failures", {}), *facts.get("dark", {})}
            self.run.failures = {i: f for i, f in self.run.failures.items() if failed & self._hosts_of(i)}
        if (index := self.indexes.get(facts.get("host", ""))) is not None:
            self._hear_worker(index, kind, facts)
        return False

    def _hosts_of(self, index: int) -> set[str]:
        return {host for host, number in self.indexes.items() if number == index}

    def _spellings(self) -> list[Secret]:
        """Ansible prints results as JSON, which writes a quote or a newline differently."""
        return [*self.secrets, *(Secret(json.dumps(s.reveal(), ensure_ascii=False)[1:-1]) for s in self.secrets)]

    def _hear_worker(self, index: int, kind: str, facts: dict[str, Any]) -> None:
        task, result = facts.get("task", ""), facts.get("res") or {}
        if kind == "runner_on_start" and not task.startswith(("Validating arguments", "Include ")):
            self.events.worker(index, task[:1].lower() + task[1:])
        elif kind == "runner_on_ok" and (notice := result.get("notice")) and notice not in self.notices:
            self.notices.add(notice)
            self.events.notice(f"{notice[:1].upper()}{notice[1:]}.")
        elif kind in ("runner_on_failed", "runner_on_unreachable") and not facts.get("ignore_errors"):
            result = next((item for item in result.get("results", []) if item.get("failed")), result)
            said = [str(result[key]).strip() for key in ("msg", "stderr") if result.get(key)]
            cause = redact("\n".join(said if said[-1:] and said[-1] not in said[0] else said[:1]), self.secrets)
            role = facts.get("role", "").rpartition(".")[2]
            lines = cause.removeprefix("Task failed: ").splitlines()[:20]
            self.run.failures[index] = Failure(role, task, "\n".join(lines), kind == "runner_on_unreachable")
            self.events.worker(index, "failed")
