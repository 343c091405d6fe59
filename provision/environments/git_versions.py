"""The versions of local packages that take theirs from git. Workers get no .git, so they have to be told."""

import subprocess
import sys
import tempfile
from pathlib import Path

from provision.agent.files import read_bytes
from provision.environments.lockfile import Lock, digest_of
from provision.environments.sources.project import Project
from provision.environments.uv_errors import classify
from provision.environments.uv_tool import Uv
from provision.events import Events
from provision.state import home

_UNKNOWN = "0.0.0"


def find(lock: Lock, workdir: Path | None, events: Events) -> dict[str, str]:
    """Return each such package's version, by its path in the workdir."""
    versions = {}
    for package in lock.packages:
        if workdir and package.path and not package.hashes and Project(workdir / package.path).has_git_version:
            versions[package.path] = _version(workdir / package.path, events)
    return versions


def _version(folder: Path, events: Events) -> str:
    """The project's own back end works it out, once for each state of the checkout."""
    state = subprocess.run(
        ["git", "describe", "--tags", "--long", "--always", "--dirty"], cwd=folder, capture_output=True
    )
    cached = home.folder("cache", "versions") / digest_of([str(folder), state.stdout.hex()])
    if version := read_bytes(str(cached)).decode():
        return version
    with tempfile.TemporaryDirectory(dir=home.folder("cache")) as scratch:
        command = ["build", "--sdist", f"--python={sys.executable}", f"--out-dir={scratch}", "."]
        result = Uv(Path(scratch)).attempt(command, folder)
        archive = next(Path(scratch).glob("*.tar.gz"), None)
    if archive is None:
        reason = classify(result.stderr).message
        events.warning(f"The version of the project in {folder} is unknown, so workers call it {_UNKNOWN}: {reason}")
        return _UNKNOWN
    version = archive.name.removesuffix(".tar.gz").rpartition("-")[2]
    home.write_atomically(cached, version)
    return version
