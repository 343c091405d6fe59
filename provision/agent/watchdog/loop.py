"""The watchdog: delete the slice when it has been idle, or has lived, for too long. Every worker runs one.

Each tells whoever asks, on its internal address, how long it has been idle. The first worker asks only once it has been
idle for long enough itself. Any of them ends a lifetime, the first one first. Before either deletion, each has its own
worker's written files saved, and answers that it is still saving until then. It also takes over a `--then` whose
process is lost. service.py keeps it running.
"""

from __future__ import annotations

import contextlib
import json
import math
import os
import re
import socket
import threading
import time
from typing import Any

from .. import google
from ..files import read_json, system, write_private
from ..jobs.shutdown import GRACE_SECONDS
from ..locks import hold
from ..protocol.jobs import TellOfDeadline
from ..protocol.written import SAVE_SECONDS
from ..wire import Failure
from . import activity, last_signal, login_agents, own_slice

NO_DEADLINES = 3  # It is not restarted after this exit code.
_GRACE_SECONDS = 300  # However short the deadlines, `up` or `start` has this long after READY to arrive.
_TURN_SECONDS = 30
_MARGIN_SECONDS = 5  # Workers' clocks differ by less than this, and it is time enough to ask for a deletion.
_GUARD_SECONDS = 2
_STILL_SAVING = -1.0  # A watchdog answers this in place of its idle time, which the first release takes for use.
_WOUND_DOWN = -2.0  # It answers this once its jobs are ended for the lifetime, and their files are saved.
# Watchdogs of every release use these files, so their names stay as they are.
LOCK_FILE = "warden.lock"
LOG_FILE = "warden.log"
INSTALL_LOCK_FILE = "install.lock"  # It is made at the first boot, and never written to.
GUARDS_THEN_FILE = "guards-then.json"


def path(name: str = "") -> str:
    return system(f"var/lib/tpuvm/{name}")


def limits(settings: dict[str, Any] | None) -> list[float]:
    return [settings[key] for key in ("idle_timeout", "max_lifetime") if settings and settings[key]]


def guards_then() -> bool:
    """Whether a job on this slice has had a --then, so that the watchdog stays even with no deadlines."""
    return os.path.exists(path(GUARDS_THEN_FILE))


def store(name: str, value: object) -> None:
    """Every user may read it, so that `status` needs no sudo."""
    write_private(path(name), json.dumps(value), 0o644)


def _log(message: str) -> None:
    with contextlib.suppress(OSError), open(path(LOG_FILE), "a") as log:  # A full disk must not keep the bill going.
        print(time.strftime("%F %T"), message, file=log)


def _settings_in(script: str) -> dict[str, Any] | None:
    match = re.search(r"(?m)^# tpuvm-deadlines (.*)", script)
    return dict(json.loads(match[1])) if match else None


def _settings_on_metadata_server() -> dict[str, Any] | None:
    try:
        return _settings_in(google.metadata("attributes/startup-script"))
    except google.Refused as error:
        if error.status == 404:
            return None
        raise


class Superseded(Exception):
    """The slice's deadlines are no longer those that this process started with."""

    def __init__(self, settings: dict[str, Any] | None) -> None:
        self.settings = settings


class CannotLook(Failure):
    """Google did not say how the slice is. `status` asks that afresh, so it is logged and not reported."""


class Watchdog:
    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings
        self._slice = own_slice.from_plan(settings)
        self._port = int(os.environ.get("TPUVM_WATCHDOG_PORT", "8499"))
        self._grace = float(os.environ.get("TPUVM_WATCHDOG_GRACE", _GRACE_SECONDS))
        self._monitor = activity.Monitor(settings["roots_count"])
        self._started = time.time()
        self._addresses: list[str] = []
        self._next_count = 0.0  # Google is not asked again before then which workers run.
        self._announced: dict[str, Any] | None = settings
        self._saved_idle_since: float | None = None  # Files were last saved in the idle spell that began then.
        self._end = math.inf  # Jobs are ended then, for the lifetime.
        self._has_saved_early = False
        self._has_wound_down = False
        self._has_told = False

    def check(self) -> None:
        """Look once, and delete the slice if it is overdue."""
        try:
            self._follow_changes()
            reason = self.overdue()
            if reason:
                self._confirm_settings()
        except google.Refused as error:
            raise CannotLook(str(error), error.code) from error
        if reason:
            _log(f"deleting the slice: {reason}")
            self._tell_webhooks("idle_timeout")  # The end of a lifetime was told before its jobs were ended.
            self._slice.delete()

    def overdue(self) -> str | None:
        try:
            if not self._addresses and not self._start_clocks():
                return None
        except google.Refused:
            self._prepare_for_googles_deadline()
            raise
        idle = self._settings["idle_timeout"]
        turn = self._addresses.index(self._address)
        if self._settings["max_lifetime"] and self._has_ended_lifetime(turn):
            return "its lifetime is over"
        if not idle or self._idle_for() < idle:
            return None
        if self._saved_idle_since != (idle_since := self._busy_at):
            self._save_files(min(SAVE_SECONDS, self.seconds_to_live()))
            self._saved_idle_since = idle_since
        # The others only make sure that the first is still there to decide.
        for address in self._addresses[:1] if turn else self._addresses[1:]:
            theirs = self._peer_idle_for(address)
            if theirs is None:
                self._forget_ended_workers()
            if turn or theirs is None or theirs < idle:  # A worker that cannot be asked is in use.
                return None
        return "it is idle" if self._idle_for() >= idle else None

    def seconds_to_live(self) -> float:
        """How long it is until jobs are ended for the lifetime. It is infinite if that is not to come."""
        is_to_come = self._settings["max_lifetime"] and not self._has_wound_down
        return max(0, self._end - time.time()) if is_to_come else math.inf

    def _has_ended_lifetime(self, turn: int) -> bool:
        """Take the next step towards the end of the lifetime. True once this worker is to delete the slice."""
        self._save_early()
        if time.time() <= self._end:
            return False
        if not self._has_wound_down:
            self._confirm_settings()
            self._wind_down()
        if time.time() <= self._end + min(turn, 10) * _TURN_SECONDS:
            return False
        for address in self._addresses:
            while time.time() < self._latest and address != self._address and self._is_still_saving(address):
                time.sleep(0.5)
        return True

    def _prepare_for_googles_deadline(self) -> None:
        """Google ends a lifetime even if this worker may not read its slice. The first boot then tells about when."""
        if lead := self._settings.get("lead"):
            began = self._settings["since"] or os.path.getmtime(path(INSTALL_LOCK_FILE)) - lead
            self._end = began + self._settings["max_lifetime"] - lead
            self._save_early()
            if time.time() > self._end and not self._has_wound_down:
                self._wind_down()

    def _save_early(self) -> None:
        """Most files are saved while jobs still run, since Google's own deadline leaves little time afterwards."""
        left = self._end - time.time()
        if 0 < left < min(SAVE_SECONDS, self._settings["max_lifetime"] / 2) and not self._has_saved_early:
            self._has_saved_early = True
            self._save_files(left)

    def _wind_down(self) -> None:
        """End the jobs with time to save, and then save their files. Google's own deadline may cut both short."""
        lead = self._settings.get("lead")
        self._tell_webhooks("max_lifetime")
        seconds = max(self._end + lead - time.time() - _MARGIN_SECONDS, 1) if lead else GRACE_SECONDS + SAVE_SECONDS
        self._latest = time.time() + seconds
        try:
            _log("ending jobs: the slice's lifetime is over")
            last_signal.end_jobs(min(GRACE_SECONDS, seconds / 2))
            self._save_files(min(SAVE_SECONDS, self._latest - time.time()))
        finally:
            self._has_wound_down = True

    def _tell_webhooks(self, deadline: str) -> None:
        """This is done once, however often the deletion has to be tried."""
        if self._has_told:
            return
        self._has_told = True
        budget = self._settings.get("budget") if deadline == "max_lifetime" else None
        is_first = bool(self._addresses) and self._addresses[0] == self._address
        login_agents.tell_webhooks(TellOfDeadline(deadline=deadline, budget=budget, speaks_for_slice=is_first))

    def _save_files(self, seconds: float) -> None:
        for error in login_agents.save_files(seconds):
            _log(f"not all files were saved, of {error}")

    def _is_still_saving(self, address: str) -> bool:
        """A lifetime may be over as soon as it is set, and the other watchdogs then need a moment to learn of it."""
        answer = self._peer_idle_for(address)
        may_be_behind = answer != _WOUND_DOWN and time.time() < self._started + _TURN_SECONDS
        return answer == _STILL_SAVING or may_be_behind

    def _has_to_save(self) -> bool:
        """Whether a deadline has come on this worker, and its files are not saved yet."""
        if self.seconds_to_live() < _MARGIN_SECONDS:
            return True
        idle = self._settings["idle_timeout"]
        # A watchdog that is stuck must not keep the slice with this answer, so it is given for a limited time.
        is_due = idle and 0 <= time.time() - self._busy_at - idle < SAVE_SECONDS + _TURN_SECONDS
        return bool(is_due) and self._saved_idle_since != self._busy_at

    def _forget_ended_workers(self) -> None:
        """On Compute Engine a pod's other VMs run on when one has ended, and that one will never answer again."""
        now = time.time()
        if now < self._next_count:
            return
        self._next_count = now + self._grace
        ready = self._slice.once_ready()
        if ready and self._address in ready.addresses and ready.addresses != self._addresses:
            self._addresses = ready.addresses
            self._busy_at = now  # The one that has ended may have been in use until now.

    def _follow_changes(self) -> None:
        """The metadata server has no quota but may lag, so it only tells when the slice's API is worth asking."""
        try:
            announced = _settings_on_metadata_server()
        except google.Refused:
            return
        if announced != self._announced:
            self._confirm_settings()
            self._announced = announced

    def _confirm_settings(self) -> None:
        metadata = self._slice.metadata()
        # Google may show a queued slice with no metadata at all, which does not mean that it has none.
        current = _settings_in(metadata.get("startup-script", "")) if metadata else _settings_on_metadata_server()
        if current != self._settings:
            raise Superseded(current)

    def _start_clocks(self) -> bool:
        """False until the slice is READY, which can be an hour after this worker booted."""
        self._address = google.metadata("network-interfaces/0/ip")
        ready = self._slice.once_ready()
        if ready is None:
            return False
        now = time.time()
        self._busy_at = now + max(0, self._grace - self._settings["idle_timeout"])
        self._end = (self._settings["since"] or ready.created) + self._settings["max_lifetime"]
        self._end -= self._settings.get("lead", 0)  # Google ends it too, and jobs must have saved by then.
        if read_json(path("was-ready.json")) == self._settings:
            # It may have been stopped, and `start` may be able to give it a new lifetime only now that it is READY.
            self._end = max(self._end, now + self._grace)
        if len(ready.addresses) > 1:
            self._listen()
        self._addresses = ready.addresses
        with contextlib.suppress(OSError):
            store("was-ready.json", self._settings)
        return True

    def _listen(self) -> None:
        try:
            listener = socket.create_server((self._address, self._port))
        except OSError:
            if self._settings["idle_timeout"]:
                raise
        else:  # A lifetime holds without it. The other workers then do not wait for this one's files.
            threading.Thread(target=self._answer, args=(listener,), daemon=True).start()

    def _idle_for(self) -> float:
        in_use, worked = self._monitor.uses(), activity.last_worked()
        now = time.time()
        if in_use:
            self._busy_at = now
        elif worked > self._started:
            in_grace = self._busy_at > now
            self._busy_at = worked if in_grace else max(worked, self._busy_at)
        return now - self._busy_at

    def _answer(self, listener: socket.socket) -> None:
        while True:
            try:
                with listener.accept()[0] as caller:
                    idle_for = _WOUND_DOWN if self._has_wound_down else self._idle_for()
                    caller.sendall(b"%f" % (_STILL_SAVING if self._has_to_save() else idle_for))
            except OSError:
                time.sleep(1)

    def _peer_idle_for(self, address: str) -> float | None:
        try:
            with socket.create_connection((address, self._port), 10) as peer:
                return float(peer.recv(64))
        except (OSError, ValueError):
            return None


def _watch(settings: dict[str, Any]) -> None:
    watchdog, logged = Watchdog(settings), None
    while read_json(path("deadlines.json")) == settings:
        problem, reported = None, None
        try:
            watchdog.check()
        except Superseded as change:
            _log("the deadlines have changed")
            store("deadlines.json", change.settings)
            return
        except Exception as error:  # Whatever it is, the bill runs on if we stop trying.
            problem = str(error) if isinstance(error, Failure) else f"{type(error).__name__}: {error}"
            reported = None if isinstance(error, CannotLook) else problem
        if problem != logged:
            _log(problem or "it works again")
            _report(settings, reported)
            logged = problem
        os.utime(path(LOCK_FILE))  # This is the heartbeat, and it needs no room on the disk.
        time.sleep(max(0.5, min(20, min(limits(settings)) / 8, watchdog.seconds_to_live())))


def _report(settings: dict[str, Any] | None, problem: str | None) -> None:
    with contextlib.suppress(OSError):
        store("watchdog.json", {"pid": os.getpid(), "settings": settings, "problem": problem})


def _guard_thens() -> None:
    while True:
        login_agents.resume_thens()
        time.sleep(_GUARD_SECONDS)


def _keep_heartbeat(settings: dict[str, Any] | None) -> None:
    """With no deadlines there is nothing to ask Google, and only the heartbeat to keep up."""
    while read_json(path("deadlines.json")) == settings:
        os.utime(path(LOCK_FILE))
        time.sleep(_GUARD_SECONDS)


def main() -> None:
    """New settings end this process, and its supervisor starts another."""
    os.umask(0o022)
    with hold(path(LOCK_FILE)):
        settings = read_json(path("deadlines.json"))
        if not limits(settings) and not guards_then():
            os._exit(NO_DEADLINES)
        os.utime(path(LOCK_FILE))
        _report(settings, None)
        threading.Thread(target=_guard_thens, daemon=True).start()
        if limits(settings):
            _watch(settings)
        else:
            _keep_heartbeat(settings)
        os._exit(0)  # It exits with the lock held, so that the port is free before the next one starts.
