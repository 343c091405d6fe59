"""Get a job a working slice again, with nothing of its earlier attempts running there."""

import contextlib
import dataclasses

from provision.agent import records
from provision.errors import BadInput, NoCapacity, TpuvmError
from provision.jobs import detached
from provision.lifecycle import detaching, groups, removal
from provision.lifecycle.intent import Options
from provision.lifecycle.target import Target
from provision.lifecycle.up import up
from provision.lifecycle.working import SliceLost
from provision.recovery.ledger import Ledger
from provision.recovery.vigil import Vigil
from provision.ssh.failures import Unreachable

_HUNT_SECONDS = 2 * 3600  # each round of it, which zones that queue share
_SETUP_TRIES = 3


def restore(vigil: Vigil) -> None:
    target, ledger = vigil.target, vigil.ledger
    pinned, failures = ledger.pinned, 0
    hunting = dataclasses.replace(pinned, spec=pinned.spec.replace(wait=pinned.spec.wait or _HUNT_SECONDS))
    while True:
        try:
            if (found := vigil.patiently(lambda: groups.find(target))) and found.state.startswith("STOP"):
                vigil.look()
            _end_earlier_attempts(target, ledger)
            vigil.patiently(lambda: up(target, Options(shared=ledger.request.shared), hunting))
            _end_earlier_attempts(target, ledger)
            return ledger.advance("start")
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
            group = vigil.look()
            if isinstance(cause := error.__cause__, Unreachable) and len(cause.reasons) < len(group.workers):
                target.events.warning(f"Replacing {target.title}, as only part of it answers.")
                removal.remove(target, group)


def _end_earlier_attempts(target: Target, ledger: Ledger) -> None:
    with contextlib.suppress(TpuvmError):  # there may be no slice, and then nothing runs
        fleet, jobs = detaching.listing(target)
        for job in jobs:
            if job.id.startswith(ledger.id) and job.state == "running":
                detached.end(fleet, job, target.events, records.blame("lost", job.workers[0]))
