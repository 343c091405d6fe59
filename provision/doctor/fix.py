"""`doctor --fix`: repair what is safe to, and look again."""

from provision.agent.protocol import Request
from provision.agent.protocol_worker import EndChipHolder, InvalidateEnvironment, OpenLogFolder, RemoveLockFile
from provision.checks.findings import Report
from provision.checks.packages import REBUILT
from provision.doctor.diagnose import Diagnosis
from provision.errors import TpuvmError
from provision.operations.up.apply import up
from provision.operations.up.inputs import Options
from provision.slices import lookup
from provision.ssh.fleet import Fleet
from provision.text import format_process, format_workers


def mend(examination: Diagnosis) -> tuple[Report, list[str]]:
    """What is still wrong afterwards, and what was done."""
    report = examination.run()
    target, group, fleet = examination.target, examination.group, examination.fleet
    if not (group and fleet and report.findings):
        return report, []
    if group.managed:
        lookup.claim(target.ref, target.owner, group, "doctor --fix", shared=examination.shared)
    mender = _Fixer(examination, fleet)
    ended = mender.end_holders()
    mender.repair(RemoveLockFile(), sorted({*mender.having("stale-lockfile"), *ended}), "removed libtpu's lock file")
    mender.repair(OpenLogFolder(), mender.having("tpu-logs-permission"), "opened /tmp/tpu_logs to all")
    mender.rebuild()
    return (examination.run() if mender.done else report), mender.done


class _Fixer:
    def __init__(self, examination: Diagnosis, fleet: Fleet) -> None:
        self._examination, self._fleet, self._events = examination, fleet, examination.target.events
        self.done: list[str] = []

    def having(self, *kinds: str) -> list[int]:
        return sorted({one.worker for one in self._examination.findings if one.id in kinds and one.worker is not None})

    def repair(self, request: Request[None], indexes: list[int], words: str) -> None:
        mended, errors = self._fleet.attempt(lambda index: self._fleet.call(index, request), indexes)
        for error in errors:
            self._events.warning(f"Not mended on {error.message}")
        if mended:
            self.done.append(f"{words} on {format_workers(mended)}")

    def end_holders(self) -> list[int]:
        """The workers on which it may have left a lock file."""
        busy = {worker.index: worker for worker in self._examination.workers if worker.holders}
        listed = [f"worker {i}: {format_process(one)}" for i, worker in busy.items() for one in worker.holders]
        question = "\n  ".join(["These hold the chips, and may be somebody's work:", *listed])
        if not busy:
            return []
        if self._examination.target.yes:
            self._events.notice(question)
        elif not self._events.confirm(f"{question}\nEnd them?"):
            self._events.notice(f"{question}\nThey were left running. --yes ends them.")
            return []

        def end(index: int) -> None:
            for holder in busy[index].holders:
                self._fleet.call(index, EndChipHolder(pid=holder["pid"]))

        ended, errors = self._fleet.attempt(end, busy)
        for error in errors:
            self._events.warning(f"Not ended on {error.message}")
        self.done += [f"ended what held the chips on {format_workers(ended)}"] if ended else []
        return [index for index in ended if busy[index].facts["lock_file"]]

    def rebuild(self) -> None:
        """Only an environment of ours, and only where the fault is in it and not in a variable."""
        examination = self._examination
        ours = {worker.index for worker in examination.workers if worker.facts["environment"]}
        mendable = [one for one in examination.findings if one.id in REBUILT and "--fix" in one.fix]
        if not (faulty := sorted({one.worker for one in mendable if one.worker in ours})) or examination.python:
            return
        self._fleet.ask(InvalidateEnvironment(), faulty)
        try:
            up(examination.target, Options(shared=examination.shared))
        except TpuvmError as error:
            self._events.warning(f"The rebuild did not end well: {error.message}")
            return self.done.append(f"tried to rebuild the environment on {format_workers(faulty)}")
        self.done.append(f"rebuilt the environment on {format_workers(faulty)}")
