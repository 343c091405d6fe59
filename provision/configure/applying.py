"""Apply stale layers, and record on each worker how far it got, so that the next `up` resumes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from provision.configure.ansible import Run, play
from provision.configure.layers import Blueprint
from provision.errors import TpuvmError
from provision.events import Events
from provision.resources import COLLECTION
from provision.secret import Secret
from provision.ssh.failures import Unreachable, WorkerError
from provision.ssh.fleet import Fleet

_PLAYBOOK = COLLECTION / "playbooks/apply.yml"
Stale = Mapping[int, list[str]]


def only(stale: Stale, *layers: str) -> Stale:
    chosen = {index: [layer for layer in lacking if layer in layers] for index, lacking in stale.items()}
    return {index: lacking for index, lacking in chosen.items() if lacking}


@dataclass
class Applier:
    fleet: Fleet
    blueprint: Blueprint
    homes: Mapping[int, str]
    secrets: list[Secret]
    events: Events
    images: Mapping[int, str] = field(default_factory=dict)  # each worker's folder with an unpacked image

    def forget(self, stale: Stale) -> None:
        """First of all, so that a layer left half applied is never taken for whole."""
        self._stamp({index: dict.fromkeys([*lacking, "check"]) for index, lacking in stale.items()})

    def apply_roles(self, stale: Stale) -> None:
        roles = {
            index: [role for layer in lacking for role in (["python", layer] if layer == "environment" else [layer])]
            for index, lacking in stale.items()
        }
        own = {
            index: {"tpuvm_layers": roles[index], "environment_image": self.images.get(index, "")} for index in stale
        }
        run = self._play(_PLAYBOOK, self.blueprint.role_variables(), own)
        done = {}
        for index in () if run.broke else stale:
            failure = run.failures.get(index)
            if failure is None:
                done[index] = roles[index]
            elif not failure.unreachable and failure.role in roles[index]:
                done[index] = roles[index][: roles[index].index(failure.role)]
        self._record(done)
        _raise_failures(run)

    def apply_playbooks(self, indexes: list[int]) -> None:
        for playbook in self.blueprint.playbooks:
            own = {
                index: {
                    "tpuvm_worker": index,
                    "tpuvm_home": self.homes[index],
                    "tpuvm_workdir": f"{self.homes[index]}/{self.blueprint.folder}".rstrip("/"),
                    "tpuvm_python": f"{self.homes[index]}/.tpuvm/env/bin/python",
                }
                for index in indexes
            }
            _raise_failures(self._play(playbook, {}, own))
        self._record({index: ["playbooks"] for index in indexes})

    def _play(self, playbook: Path, shared: dict[str, Any], own: dict[int, dict[str, Any]]) -> Run:
        workers = {
            index: {
                "ansible_remote_tmp": f"{self.homes[index]}/.tpuvm/tmp",
                "ansible_async_dir": f"{self.homes[index]}/.tpuvm/async",
                **self.blueprint.worker_variables(index),
                **variables,
            }
            for index, variables in own.items()
        }
        return play(self.fleet, playbook, shared, workers, self.secrets, self.events)

    def _record(self, done: Stale) -> None:
        digests = self.blueprint.digests
        self._stamp(
            {index: {name: digests[name] for name in names if name in digests} for index, names in done.items()}
        )

    def _stamp(self, stamps: Mapping[int, Mapping[str, str | None]]) -> None:
        self.fleet.each(lambda index: self.fleet.call(index, "state.stamp", layers=stamps[index]), stamps)


def _raise_failures(run: Run) -> None:
    if lost := {index: failure.cause for index, failure in run.failures.items() if failure.unreachable}:
        raise Unreachable(lost)
    if run.failures:
        reasons = {index: f'"{failure.task}" failed: {failure.cause}' for index, failure in run.failures.items()}
        raise TpuvmError(f"{WorkerError(reasons).message}\nThe log is {run.log}")
    if run.broke:
        raise TpuvmError(f"Ansible could not run: {run.broke}\nThe log is {run.log}")
