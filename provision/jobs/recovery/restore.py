"""Get a job a working slice again, with nothing of its earlier attempts running there."""

import contextlib
import dataclasses

from provision.agent import records
from provision.context.target import Target
from provision.errors import BadInput, NoCapacity, SliceLost, TpuvmError
from provision.execution import detached
from provision.jobs.detached import listing
from provision.jobs.recovery.monitor import Monitor, Over
from provision.jobs.recovery.record import JobRecord
from provision.operations.up.apply import up
from provision.operations.up.inputs import Options
from provision.slices import delete
from provision.slices.lookup import Group
from provision.ssh.failures import Unreachable
from provision.state import locks

_HUNT_SECONDS = 2 * 3600  # each round of it, which zones that queue share
_SETUP_TRIES = 3
_RETRY_SECONDS = 3


def restore(vigil: Monitor) -> None:
    target, ledger = vigil.target, vigil.ledger
    pinned, failures = ledger.pinned, 0
    hunting = dataclasses.replace(pinned, spec=pinned.spec.replace(wait=pinned.spec.wait or _HUNT_SECONDS))
    while True:
        try:
            found = vigil.find()
            if found and found.state in ("STOPPING", "STOPPED") and not found.preemptible:
                vigil.look()
            if found and found.state == "READY":
                _end_earlier_attempts(target, ledger)
            vigil.with_retries(lambda: up(target, Options(shared=ledger.request.shared), hunting))
            _end_earlier_attempts(target, ledger)
            return ledger.advance("start")
        except locks.Cancelled as error:
            raise Over("it was called off by `down`") from error
        except NoCapacity as error:
            if pinned.spec.wait:
                raise
            target.events.warning(f"Still trying: {error.message}")
            vigil.pause(60)
        except SliceLost:
            vigil.look()
        except TpuvmError as error:
            failures += 1
            if isinstance(error, BadInput) or failures >= _SETUP_TRIES:
                raise
            target.events.warning(f"Trying again: {error.message}")
            # `up` may have deleted the old slice and got no new one, so finding none says nothing.
            if (group := vigil.find()) and _answers_in_part(group, error):
                target.events.warning(f"Replacing {target.title}, as only part of it answers.")
                delete.remove(target, group)
            vigil.pause(_RETRY_SECONDS * failures)


def _answers_in_part(group: Group, error: TpuvmError) -> bool:
    cause = error.__cause__
    return isinstance(cause, Unreachable) and len(cause.reasons) < len(group.workers)


def _end_earlier_attempts(target: Target, ledger: JobRecord) -> None:
    with contextlib.suppress(TpuvmError):  # There may be no slice, and then nothing runs.
        fleet, jobs = listing(target)
        for job in jobs:
            if job.id.startswith(ledger.id) and job.state == "running":
                detached.end(fleet, job, target.events, records.blame("lost", job.workers[0]))
