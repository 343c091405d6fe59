"""`outputs` as this machine reaches it: a bucket or a folder."""

import contextlib
import contextvars
import os
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeVar

from provision.context.context import Context
from provision.errors import TpuvmError, shown
from provision.events import Events
from provision.spec import names
from provision.state import home
from provision.text import count, format_list

if TYPE_CHECKING:
    from provision.spec.model import Spec

T = TypeVar("T")
_READERS = 32
LARGEST_DOCUMENT = 4 << 20


class Place(Protocol):
    """Each call raises a TpuvmError if the place cannot be used."""

    location: str

    def keys(self, folder: str) -> list[str]:
        """Every file below that folder, at any depth."""

    def read(self, key: str, most: int) -> bytes | None:
        """At most that many bytes from its start, or None if there is no such file."""

    def write(self, key: str, content: bytes) -> None: ...


class Folder:
    def __init__(self, location: str) -> None:
        self.location = location
        self._root = Path(location)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise TpuvmError(f"`outputs` {self.location} cannot be used: {error}") from error

    def keys(self, folder: str) -> list[str]:
        found: list[str] = []
        for parent, _, files in os.walk(self._root / folder):
            prefix = Path(parent).relative_to(self._root).as_posix()
            found += [f"{prefix}/{name}" for name in files]
        return sorted(found)

    def read(self, key: str, most: int) -> bytes | None:
        try:
            # Somebody else may have put a link to one of our files there, or a pipe that never opens.
            descriptor = os.open(self._root / key, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        except OSError:
            return None
        with self._explained(), open(descriptor, "rb") as file:
            status = os.fstat(descriptor)
            return file.read(min(most, status.st_size)) if stat.S_ISREG(status.st_mode) else None

    def write(self, key: str, content: bytes) -> None:
        """Only workers may have the folder. One of that name here would be a stray, so none is made."""
        if not self._root.is_dir():
            raise NotMounted(f"`outputs` {self.location} is not a folder on this machine")
        with self._explained():
            (self._root / key).parent.mkdir(parents=True, exist_ok=True)
            home.write_atomically(self._root / key, content, mode=0o644)


class NotMounted(TpuvmError):
    pass


def is_reachable(place: Place) -> bool:
    """False for a folder that only workers have."""
    return not isinstance(place, Folder) or os.path.isdir(place.location)


def location_of(spec: "Spec") -> str | None:
    """`outputs` as any machine reaches it. Only workers have a mounted folder, so that is the bucket behind it."""
    for mount in spec.mounts:
        if spec.outputs and mount.holds(spec.outputs):
            return mount.bucket.rstrip("/") + spec.outputs.removeprefix(mount.mount)
    return spec.outputs


def open_place(ctx: Context) -> Place | None:
    location = location_of(ctx.spec)
    if not location:
        return None
    if not location.startswith("gs://"):
        return Folder(location)
    from provision.cloud.credentials import find_caller
    from provision.images.gcs import GcsStore

    caller = ctx.cloud.caller if ctx.spec.project else find_caller(ctx.cloud_config)
    return GcsStore(location, caller.credentials, ctx.cloud_config, title="`outputs`", connections=_READERS)


def owner_of(ctx: Context) -> str:
    """As `ctx.owner`, also on a machine that has no project, or no login because it only reads a folder."""
    if ctx.spec.owner or ctx.spec.project:
        with contextlib.suppress(TpuvmError):
            return ctx.owner
    from provision.cloud.credentials import find_caller

    account = None
    with contextlib.suppress(TpuvmError):
        account = find_caller(ctx.cloud_config).account
    return re.sub(r"[^a-z0-9_-]", "_", (account or names.local_user()).lower())[:63]


def job_outputs(outputs: str, queue: str, job: str) -> str:
    """A queued job's own TPUVM_OUTPUTS, which all its attempts share."""
    return f"{outputs}/{queue}/{job}"


class Damaged(ValueError):
    """Its argument is the file's key."""


def read_document(place: Place, key: str, parse: Callable[[bytes], T], most: int = LARGEST_DOCUMENT) -> T:
    content = place.read(key, most)
    try:
        return parse(content or b"")
    except (ValueError, RecursionError) as error:
        raise Damaged(key) from error


def read_each(place: Place, items: Sequence[str], read: Callable[[str], T], events: Events) -> list[T]:
    """Read them side by side, and skip the damaged ones with one warning."""
    found, damaged = [], []
    pool = ThreadPoolExecutor(1 if isinstance(place, Folder) else _READERS)
    try:
        for future in [pool.submit(contextvars.copy_context().run, read, item) for item in items]:
            try:
                found.append(future.result())
            except Damaged as error:
                damaged.append(shown(error.args[0]))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    if damaged:
        events.warning(
            f"Skipped {count(len(damaged), 'record')} in {place.location} as damaged, or written by a later tpuvm: "
            f"{format_list(damaged, most=3)}."
        )
    return found
