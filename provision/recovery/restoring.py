"""Get a job a working slice again, with nothing of its earlier attempts running there."""

import contextlib
import dataclasses

from provision.agent import records
from provision.errors import BadInput, NoCapacity, TpuvmError
from provision.jobs import detached
from provision.lifecycle import detaching, removal
from provision.lifecycle.groups import Group
from provision.lifecycle.intent import Options
from provision.lifecycle.target import Target
from provision.lifecycle.up import up
from provision.lifecycle.working import SliceLost
from provision.recovery.ledger import Ledger
from provision.recovery.vigil import Over, Vigil
from provision.ssh.failures import Unreachable
from provision.state import locks

_HUNT_SECONDS = 2 * 3600  # each round of it, which zones that queue share
_SETUP_TRIES = 3
_RETRY_SECONDS = 3


def restore(vigil: Vigil) -> None:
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
            vigil.patiently(lambda: up(target, Options(shared=ledger.request.shared), hunting))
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
                removal.remove(target, group)
            vigil.pause(_RETRY_SECONDS * failures)


def _answers_in_part(group: Group, error: TpuvmError) -> bool:
    cause = error.__cause__
    return isinstance(cause, Unreachable) and len(cause.reasons) < len(group.workers)


def _end_earlier_attempts(target: Target, ledger: Ledger) -> None:
    with contextlib.suppress(TpuvmError):  # There may be no slice, and then nothing runs.
        fleet, jobs = detaching.listing(target)
        for job in jobs:
            if job.id.startswith(ledger.id) and job.state == "running":
                detached.end(fleet, job, target.events, records.blame("lost", job.workers[0]))
