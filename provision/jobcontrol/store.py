"""Where a job that is to be recovered is kept, so that another process can take over from one that was killed."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from provision.errors import BadInput
from provision.execution.ids import AttemptId
from provision.state import home, recoveries
from provision.state.recoveries import RecoveryFolder

if TYPE_CHECKING:
    from provision.jobcontrol.recovery.record import JobRecord

_RECORD_FILE = "ledger.json"
_LOCK_WAIT_SECONDS = 0.5  # `is_watched` holds the lock for a moment.


class JobStore:
    """A folder with one job's record and its copy of the code. Making one touches no file."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._marks = RecoveryFolder(folder)

    @classmethod
    def of_slice(cls, name: str) -> "JobStore":
        return cls(recoveries.folder(name).path)

    def pending(self) -> AttemptId | None:
        """The current attempt of a job that is neither over nor cancelled."""
        text = self._marks.pending()
        return AttemptId.parse(text) if text else None

    def load(self) -> "JobRecord | None":
        from provision.jobcontrol.recovery import record_format

        if self.pending() is None:
            return None
        return record_format.decode(json.loads((self._folder / _RECORD_FILE).read_text()))

    def save(self, record: "JobRecord") -> None:
        from provision.jobcontrol.recovery import record_format

        home.write_atomically(self._folder / _RECORD_FILE, json.dumps(record_format.encode(record)))
        self._marks.set_pending(str(record.attempt_id))

    def cancel(self) -> None:
        self._marks.cancel()

    def is_cancelled(self) -> bool:
        return self._marks.is_cancelled()

    def discard(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def reset(self) -> Path:
        """Empty the store for a new job. Returns the folder that its code is to be copied to."""
        self.discard()
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return self._folder / "code"

    @property
    def watcher_log(self) -> Path:
        return self._folder.with_name("watcher.log")

    @property
    def _lock_file(self) -> Path:
        """It lies beside the folder, as it outlasts `discard`."""
        return self._folder.with_name("watcher.lock")

    def note_background_watcher(self, pid: int) -> None:
        home.write_atomically(self._folder.with_name("watcher.background"), str(pid))

    def background_watcher(self) -> int | None:
        """The id of the process that holds the lock, if `--detach` started it. Any other may be somebody's notebook."""
        with contextlib.suppress(FileNotFoundError):
            started, holder = (self._folder.with_name(f"watcher.{kind}").read_text() for kind in ("background", "pid"))
            if started == holder and self.is_watched():
                return int(holder)
        return None

    def is_watched(self) -> bool:
        """Whether some process is recovering the job."""
        import filelock

        try:
            with filelock.FileLock(self._lock_file, timeout=0):
                return False
        except filelock.Timeout:
            return True

    @contextlib.contextmanager
    def watcher_lock(self, when_held: BadInput) -> Iterator[None]:
        """Only its holder may save or discard the job."""
        import filelock

        home.folder()  # The lock would make its missing parents open to everyone.
        self._folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = filelock.FileLock(self._lock_file)
        try:
            lock.acquire(timeout=_LOCK_WAIT_SECONDS)
        except filelock.Timeout:
            raise when_held from None
        try:
            home.write_atomically(self._folder.with_name("watcher.pid"), str(os.getpid()))
            yield
        finally:
            lock.release()
