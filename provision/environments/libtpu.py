"""The releases of libtpu that can be locked without asking an index, which may refuse that package."""

import functools
import zipfile
from pathlib import Path

from provision.catalog.versions import version_key
from provision.environments.lockfile import Lock, Package, read_lock
from provision.resources import ENVIRONMENTS

NAMES = ("libtpu", "libtpu-nightly")
# Up to this release, one wheel serves every Python. Later ones have a wheel, and so a hash, for each.
_LAST_FOR_ANY_PYTHON = (0, 0, 17)


@functools.cache
def catalog_locks() -> dict[str, Lock]:
    locks = {path.stem: read_lock(path) for path in sorted(ENVIRONMENTS.glob("*.lock"))}
    return {name: lock for name, lock in locks.items() if lock}


def known_releases(python: str, more: list[Lock]) -> dict[str, Package]:
    """By version, those whose hashes for this Python are in the catalog or in `more`."""
    releases = {}
    for lock in (*catalog_locks().values(), *more):
        same_python = version_key(lock.environment.python)[:2] == version_key(python)[:2]
        for package in lock.packages:
            if package.name != "libtpu" or package.url or package.path:
                continue
            if same_python or version_key(package.version) <= _LAST_FOR_ANY_PYTHON:
                releases[package.version] = package
    return releases


def write_placeholder(folder: Path, package: Package) -> str:
    """A requirement for a wheel that holds only a name and a version, which is all that libtpu gives a resolver.

    uv still checks every other package's bounds against that version. The wheel never reaches a lock or a worker.
    """
    stem = f"{package.name.replace('-', '_')}-{package.version}"
    path = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        metadata = f"Metadata-Version: 2.1\nName: {package.name}\nVersion: {package.version}\n"
        wheel.writestr(f"{stem}.dist-info/METADATA", metadata)
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{stem}.dist-info/RECORD", "")
    return f"{package.name} @ {path.as_uri()}"
