"""Images as `up` and `image` use them."""

from dataclasses import dataclass

from provision.agent.protocol_worker import Ping
from provision.cloud.credentials import find_caller
from provision.context.context import Context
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


def library_of(ctx: Context) -> Library:
    def credentials() -> object:
        return (ctx.cloud.caller if ctx.spec.project else find_caller(ctx.cloud_config)).credentials

    return Library(open_store(ctx.spec.image_store, ctx.cloud_config, credentials))


def save(ctx: Context, name: str, worker: str, force: bool) -> Image:
    spec, library = ctx.spec, library_of(ctx)
    if name.startswith(AUTOMATIC):
        raise BadInput(f"names that start with {AUTOMATIC} are kept for environments fresh from their lock")
    if library.has(name) and not force:
        raise name_taken(name, library.store)

    def reach(fleet: Fleet) -> int:
        fleet.call(index := parse_workers(worker, len(fleet.indexes))[0], Ping())
        return index

    fleet, index = on_workers(ctx, reach)
    notes = {"paths": spec.image_paths, "variables": spec.variables, "apt": spec.apt}
    with ctx.events.phase("Image"):
        return transfer.save(
            fleet, index, library, name, notes, available_secrets(spec.sync_settings), ctx.events, force
        )


@dataclass(frozen=True)
class ImageCache:
    """Images by their lock's digest. It only saves time, so when it fails `up` goes on without it."""

    ctx: Context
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
            library = library_of(self.ctx)
            if not library.has(self._name):
                return None
            if (image := library.get(self._name)).manifest["lock"]["digest"] != self.lock.digest:
                raise TpuvmError(f"{image.name} holds another lock; `tpuvm image rm {image.name}` removes it")
            with self.ctx.events.phase("Image"):
                return transfer.unpack(self.fleet, indexes, library.store, image, self.ctx.events)
        except Unreachable:
            raise
        except TpuvmError as error:
            self.ctx.events.warning(f"Installing from the lock, as its image cannot be used: {error.message}")
            return {}

    def save(self, index: int) -> bool:
        notes: dict[str, object] = {"paths": [], "variables": {}, "apt": []}
        secrets, events = self.secrets, self.ctx.events
        try:
            with events.phase("Image"):
                transfer.save(self.fleet, index, library_of(self.ctx), self._name, notes, secrets, events)
        except Unreachable:
            raise
        except TpuvmError as error:
            events.warning(f"No image was saved: {error.message}")
            return False
        return True
