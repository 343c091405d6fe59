"""Folders that hold code and secrets on their way to a controller."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from provision.state import home


def remove_abandoned() -> None:
    """Remove the folders that killed commands left behind, with the secrets in them."""
    parent = home.path("scratch")
    if not any(parent.glob("tmp*")):
        return
    import filelock

    # Under this lock, no command is between making its folder and locking that.
    with filelock.FileLock(parent / "all.lock"):
        for other in parent.glob("tmp*"):
            with contextlib.suppress(OSError), filelock.FileLock(other / "lock", timeout=0):
                shutil.rmtree(other)


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """An empty folder that only its owner can enter. Those that killed commands left behind are removed first."""
    import filelock

    remove_abandoned()
    parent = home.folder("scratch")
    with contextlib.ExitStack() as stack:
        with filelock.FileLock(parent / "all.lock"):
            own = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True)))
            stack.enter_context(filelock.FileLock(own / "lock"))
        (own / "files").mkdir(mode=0o700)
        yield own / "files"
