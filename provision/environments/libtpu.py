"""The releases of libtpu that can be locked without asking an index, which may refuse that package."""

import functools
import zipfile
from pathlib import Path

from provision.catalog.versions import version_key
from provision.environments.lockfile import Lock, Package, read_lock
from provision.resources import ENVIRONMENTS

NAMES = ("libtpu", "libtpu-nightly")
USERS = ("jax", "torch-xla", "torch-tpu", "tensorflow-tpu")
# Up to this release, one wheel serves every Python. Later ones have a wheel, and so a hash, for each.
_LAST_FOR_ANY_PYTHON = (0, 0, 17)


@functools.cache
def catalog_locks() -> dict[str, Lock]:
    locks = {path.stem: read_lock(path) for path in sorted(ENVIRONMENTS.glob("*.lock"))}
    return {name: lock for name, lock in locks.items() if lock}


def known_releases(python: str) -> dict[str, Package]:
    """Return the catalog's releases by version. One has no hashes if the catalog's are for another Python's wheel."""
    releases: dict[str, Package] = {}
    for lock in catalog_locks().values():
        same_python = version_key(lock.environment.python)[:2] == version_key(python)[:2]
        for package in lock.packages:
            if package.name != "libtpu":
                continue
            if same_python or version_key(package.version) <= _LAST_FOR_ANY_PYTHON:
                releases[package.version] = package
            else:
                releases.setdefault(package.version, Package(package.name, package.version))
    return releases


def write_placeholder(folder: Path, name: str, version: str) -> Path:
    """A wheel that holds only a name and a version, which is all that libtpu gives a resolver.

    uv still checks every other package's bounds against that version. The wheel never reaches a lock or a worker.
    """
    stem = f"{name.replace('-', '_')}-{version}"
    path = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{stem}.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{stem}.dist-info/RECORD", "")
    return path
