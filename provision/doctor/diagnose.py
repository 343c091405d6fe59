"""One look at a project and, if the slice is there, at all of its workers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from provision.agent.protocol_worker import GetFacts, GetHealthFacts, HealthFacts, Ping
from provision.catalog.environments import Environment, all_environments
from provision.catalog.runtimes import choose_runtime, runtime_misfit
from provision.checks import hosts, knowledge, packages
from provision.checks.findings import Finding, Report
from provision.checks.hosts import Subject
from provision.cloud.group import Group
from provision.cloud.model import SliceUpdate
from provision.context.target import Target
from provision.doctor import placement, project
from provision.errors import TpuvmError
from provision.slices import lookup
from provision.slices.deadlines import Deadlines
from provision.slices.firewall import needs_of
from provision.slices.orders import with_key
from provision.ssh.failures import Cause, Unreachable
from provision.ssh.fleet import Fleet
from provision.workers import enforcement, reconnect, routes

_SECONDS = 900
_SSH_KINDS = {Cause.HOST_KEY: "ssh-host-key-changed", Cause.KEY_REFUSED: "ssh-key-rejected"}


@dataclass
class Diagnosis:
    target: Target
    python: str | None = None
    shared: bool = False
    findings: list[Finding] = field(default_factory=list)
    group: Group | None = None
    fleet: Fleet | None = None
    workers: list[Subject] = field(default_factory=list)

    def run(self) -> Report:
        target = self.target
        with target.events.phase("Project"):
            self.findings = [*project.local_tools(target), *project.unused_file(target), *project.access(target)]
            if not Report(self.findings).ok:
                return Report(self.findings)
            self.group = group = lookup.find(target.cloud, target.ref)
            self._add(lambda: project.permissions(target))
            self._add(lambda: project.os_login(target, group.first.metadata if group else target.spec.metadata))
            self._add(lambda: project.leftovers(target))
            self._add(lambda: self._of_slice(group) if group else placement.placement(target))
        if group is None or not group.ready:
            state = f"{target.title} is {group.backend_state}" if group else f"there is no slice {target.title}"
            return Report(self.findings, f"{state}, so only the project was looked at")
        with target.events.phase("Workers"):
            self._add(lambda: self._of_workers(group))
            self._add(lambda: self._of_deadlines(group))
        return Report(
            self.findings, f"{len(self.workers)} of the {len(group.workers)} workers of {target.title} were looked at"
        )

    def _add(self, look: Callable[[], Iterator[Finding]]) -> None:
        """One look that fails hides no other."""
        try:
            for finding in look():
                self.findings.append(finding)
        except TpuvmError as error:
            self.findings.append(Finding("not-examined", "error", None, error.message, error.hint))

    def _of_slice(self, group: Group) -> Iterator[Finding]:
        target = self.target
        if group.dead:
            yield knowledge.finding("preempted-leftover", target.name, None, f"{target.title} is {group.backend_state}")
        if not group.ready:
            return
        yield from placement.firewall(
            target, needs_of(target.cloud.project, target.spec, target.owner, group), exists=True
        )
        if not group.first.external_ips:
            yield from placement.packages_route(target, group.first.network, group.zone, target.spec.subnetwork)

    def _let_in(self, group: Group) -> tuple[Group, routes.Login]:
        """As gcloud's ssh does, we add our key to a slice that lacks it."""
        target = self.target
        login = routes.find_login(target, group.first.metadata, register=target.named)
        added = False
        for one in () if login.through_os_login or not target.named else group.slices:
            if (metadata := with_key(one.metadata, login.name)) != one.metadata:
                if group.managed:
                    lookup.claim(target.ref, target.owner, group, "doctor", shared=self.shared)
                target.events.notice(f"Adding your SSH key to {one.name}, to look at its workers.")
                target.cloud.backend_of(one).update(one, SliceUpdate(metadata=metadata))
                added = True
        return reconnect.require_ready(target, lookup.refresh(target.cloud, group)) if added else group, login

    def _of_workers(self, group: Group) -> Iterator[Finding]:
        target = self.target
        group, login = self._let_in(group)
        try:
            fleet = reconnect.reach(
                target, group, login, lambda fleet: fleet.ask(Ping()), min(20, target.spec.boot_timeout)
            )[0]
            reachable = fleet.indexes
        except TpuvmError as error:
            if not isinstance(failure := error.__cause__, Unreachable):
                raise
            for index, cause in failure.causes.items():
                kind = _SSH_KINDS.get(cause, "ssh-unreachable")
                yield knowledge.finding(kind, target.name, index, f"it {cause.value}", fix=error.hint)
            fleet = reconnect.last_fleet(target)
            reachable = [index for index in fleet.indexes if index not in failure.causes]
        self.fleet, addresses = fleet, [fleet.route.hosts[index].internal for index in reachable]
        after = {index: addresses[(place + 1) % len(addresses)] for place, index in enumerate(reachable)}

        def examine(index: int) -> HealthFacts:
            target.events.worker(index, "looking")
            neighbour = (after[index], fleet.route.port) if len(reachable) > 1 else None
            return fleet.call(index, GetHealthFacts(python=self.python, neighbour=neighbour), timeout=_SECONDS)

        seen = fleet.each(examine, reachable)
        misfit = self._runtime_misfit(group, next((f["environment"] for f in seen.values() if f["environment"]), None))
        if misfit:
            yield knowledge.finding("wrong-runtime-version", target.name, None, misfit)
        runtime = group.first.runtime_version
        self.workers = [Subject(target.name, group.accelerator, runtime, not misfit, *entry) for entry in seen.items()]
        for worker in self.workers:
            yield from (*hosts.judge_host(worker), *packages.judge_python(worker))
        if self.workers:
            yield from (*hosts.judge_pod(self.workers), *packages.judge_differences(self.workers))

    def _of_deadlines(self, group: Group) -> Iterator[Finding]:
        deadlines = Deadlines.of(group.first)
        if not deadlines or self.fleet is None or len(self.workers) < len(group.workers):
            return  # a worker that cannot be reached has a finding of its own
        stamps = self.fleet.call(0, GetFacts(holders=False))["layers"]
        found = enforcement.check(self.fleet, deadlines, stamps)
        unenforced = found.unenforced(deadlines)
        effect = f"{' and '.join(unenforced)} will not stop the bill" if unenforced else "max_lifetime may act late"
        fix = f"tpuvm up {self.target.name}"
        if found.lacks_rights:
            fix = f"{enforcement.grant_command(self.target.cloud.project, group.first.service_account)} && {fix}"
        for problem in found.problems:
            yield Finding(
                "deadline-not-enforced", "error" if unenforced else "warning", None, f"{effect}: {problem}", fix
            )

    def _runtime_misfit(self, group: Group, installed: object) -> str | None:
        if group.accelerator is None:
            return None
        environment = (
            Environment(**installed["definition"]) if isinstance(installed, dict) else all_environments()["base"]
        )
        misfit = runtime_misfit(group.first.runtime_version, group.accelerator, environment)
        return misfit and f"{misfit}; {choose_runtime(group.accelerator, environment)} suits it"
