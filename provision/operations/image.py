"""Images as `up` and `image` use them."""

from dataclasses import dataclass

from provision.agent.protocol_worker import Ping
from provision.cloud.credentials import find_caller
from provision.context.target import Target
from provision.environments import libtpu
from provision.environments.lockfile import Lock
from provision.errors import BadInput, TpuvmError
from provision.images import transfer
from provision.images.library import AUTOMATIC, Image, Library, name_taken, open_store
from provision.secret import Secret
from provision.spec.arguments import parse_workers
from provision.spec.secrets import available_secrets
from provision.ssh.failures import Unreachable
from provision.ssh.fleet import Fleet
from provision.workers.connect import on_workers


def library_of(target: Target) -> Library:
    def credentials() -> object:
        return (target.cloud.caller if target.spec.project else find_caller(target.cloud_config)).credentials

    return Library(open_store(target.spec.image_store, target.cloud_config, credentials))


def save(target: Target, name: str, worker: str, force: bool) -> Image:
    spec, library = target.spec, library_of(target)
    if name.startswith(AUTOMATIC):
        raise BadInput(f"names that start with {AUTOMATIC} are kept for environments fresh from their lock")
    if library.has(name) and not force:
        raise name_taken(name, library.store)

    def reach(fleet: Fleet) -> int:
        fleet.call(index := parse_workers(worker, len(fleet.indexes))[0], Ping())
        return index

    fleet, index = on_workers(target, reach)
    notes = {"paths": spec.image_paths, "variables": spec.variables, "apt": spec.apt}
    with target.events.phase("Image"):
        return transfer.save(fleet, index, library, name, notes, available_secrets(spec.supplies), target.events, force)


@dataclass(frozen=True)
class ImageCache:
    """Images by their lock's digest. It only saves time, so when it fails `up` goes on without it."""

    target: Target
    fleet: Fleet
    lock: Lock
    secrets: dict[str, Secret]
    platform: str

    @property
    def _name(self) -> str:
        """A CPU worker's image lacks libtpu, so it must not take the name that a TPU looks for."""
        partial = self.platform == "cpu" and any(package.name in libtpu.NAMES for package in self.lock.packages)
        return AUTOMATIC + self.lock.digest[:16] + ("-cpu" if partial else "")

    def unpack(self, indexes: list[int]) -> dict[int, str] | None:
        """Each worker's folder; nothing if the store failed; None if it works and has no such image."""
        try:
            library = library_of(self.target)
            if not library.has(self._name):
                return None
            if (image := library.get(self._name)).manifest["lock"]["digest"] != self.lock.digest:
                raise TpuvmError(f"{image.name} holds another lock; `tpuvm image rm {image.name}` removes it")
            with self.target.events.phase("Image"):
                return transfer.unpack(self.fleet, indexes, library.store, image, self.target.events)
        except Unreachable:
            raise
        except TpuvmError as error:
            self.target.events.warning(f"Installing from the lock, as its image cannot be used: {error.message}")
            return {}

    def save(self, index: int) -> bool:
        notes: dict[str, object] = {"paths": [], "variables": {}, "apt": []}
        secrets, events = self.secrets, self.target.events
        try:
            with events.phase("Image"):
                transfer.save(self.fleet, index, library_of(self.target), self._name, notes, secrets, events)
        except Unreachable:
            raise
        except TpuvmError as error:
            events.warning(f"No image was saved: {error.message}")
            return False
        return True
