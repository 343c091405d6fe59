"""Runs beside a detached job, and does for it all that involves other workers or Google.

Each worker waits on the next, so a failure goes round the ring with one connection for each. The job's first worker
also decides when it hangs, and what then becomes of the slice.
"""

from __future__ import annotations

import contextlib
import json
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from . import activity, joblog, metrics, outputs, own_slice, peers, presence, records
from .files import read_bytes, write_json
from .locks import is_held
from .wire import Failure

_LOST_AFTER_SECONDS = 120  # a worker that is short of memory can be slow to answer for a long while
_LAST_READ_SECONDS = 5  # for whoever follows the log, before the slice goes


def escort(record: dict[str, Any], plan: dict[str, Any], settling: int) -> None:
    job, workers, me = record["id"], record["workers"], record["worker"]
    others = workers[workers.index(me) + 1 :] + workers[: workers.index(me)]
    if plan["ring"]:
        threading.Thread(target=_watch_ring, args=(job, others), daemon=True).start()
    if timeout := plan["hang_timeout"]:
        threading.Thread(target=_watch_chips, args=(job, timeout), daemon=True).start()
    with presence.busy():
        if timeout and me == workers[0]:
            _end_if_hung(job, others, timeout)
        records.await_end(job, "ending")
        if plan["outputs"]:
            _save(job, me, plan["outputs"])
    os.close(settling)
    if plan["then"] and me == workers[0]:
        _end_slice(job, others, plan)


def _wait_for(peer: int, job: str, stage: str) -> dict[str, Any] | None:
    """The blame, if that worker's part ended badly."""
    failing_since = None
    while True:
        began = time.monotonic()
        try:
            blame: dict[str, Any] | None = peers.call(peer, "detached.wait", None, job=job, stage=stage, worker=peer)
            return blame
        except Failure as error:
            was_connected = time.monotonic() - began > 30
            failing_since = time.monotonic() if failing_since is None or was_connected else failing_since
            if "Host key" in str(error) or time.monotonic() > failing_since + _LOST_AFTER_SECONDS:
                return records.blame("lost", peer)
            time.sleep(2)


def _watch_ring(job: str, others: list[int]) -> None:
    for peer in others:
        if blame := _wait_for(peer, job, "running"):
            return records.ask_to_end(job, blame)


def quiet_for(job: str) -> float | None:
    """Seconds since this worker last printed or its chips last worked; None once its part is over."""
    if not is_held(records.path(job, "running")):
        return None
    signs = [records.path(job, "job.json"), *(path for _, path in joblog.pieces(records.path(job))[-1:])]
    return time.time() - max(map(os.path.getmtime, signs))


def _watch_chips(job: str, timeout: float) -> None:
    reader = metrics.Reader()
    while (quiet := quiet_for(job)) is not None:
        if quiet > timeout / 4:
            try:
                working = any(device["duty_cycle"] > 0 for device in reader.read() or [])
            except Failure:
                working = True  # there is a service and we cannot read it, so there is no telling
            if working:
                os.utime(records.path(job, "job.json"))
        time.sleep(min(30, timeout / 8))


def _ask_all(others: list[int], verb: str, otherwise: object, **arguments: Any) -> list[Any]:
    def ask(peer: int) -> Any:
        with contextlib.suppress(Failure):
            return peers.call(peer, verb, **arguments)
        return otherwise

    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(ask, others))


def _end_if_hung(job: str, others: list[int], timeout: float) -> None:
    """The others are asked only when this worker has been quiet for long enough itself."""
    while True:
        own = quiet_for(job)
        theirs = _ask_all(others, "detached.quiet_for", None, job=job) if own is None or own >= timeout else []
        quiet = min((seconds for seconds in (own, *theirs) if seconds is not None), default=None)
        if quiet is None:
            return
        if quiet >= timeout:
            records.ask_to_end(job, why := records.blame("hung", None))
            _ask_all(others, "detached.end", None, job=job, why=why)
            return
        time.sleep(min(timeout - quiet + 0.1, 5 if own is None or own < timeout else 60))


def _save(job: str, worker: int, place: dict[str, str]) -> None:
    files = {
        f"worker-{worker}.log": b"".join(read_bytes(path) for _, path in joblog.pieces(records.path(job))),
        f"worker-{worker}.json": json.dumps(records.read(job), indent=2).encode(),
    }
    for pause in (1, 5, 30, 0):
        try:
            for name, content in files.items():
                outputs.put(place, f"{place['logs']}/{job}/{name}", content)
            return
        except (Failure, OSError) as error:
            write_json(records.path(job, "unsaved.json"), str(error))
            time.sleep(pause)


def _end_slice(job: str, others: list[int], plan: dict[str, Any]) -> None:
    blames = [(records.read(job) or {}).get("blame"), *(_wait_for(peer, job, "settling") for peer in others)]
    spared = {"cancelled", *plan["spared"]}
    if any(blame and blame["cause"] in spared for blame in blames):
        return
    time.sleep(_LAST_READ_SECONDS)
    rest = [peer for peer in range(plan["worker_count"]) if peer != plan["worker"]]
    while activity.working(None) or any(_ask_all(rest, "activity.working", False)):
        time.sleep(10)
    for _ in range(60):
        with contextlib.suppress(Failure):
            return own_slice.end(plan["nodes"][0], plan["then"])
        time.sleep(10)
