"""The package of gcsfuse that the `mounts` role pins, for workers that have no network."""

import os
import shutil
import subprocess

import yaml

from tests.support.lab import REPOSITORY

_CACHE = REPOSITORY / ".cache/conda"
_DEFAULTS = yaml.safe_load((REPOSITORY / "playbooks/roles/mounts/defaults/main.yml").read_text())
FILE_NAME = _DEFAULTS["mounts_gcsfuse_url"].rpartition("/")[2]
MISSING = "needs conda-forge's gcsfuse, which micromamba downloads"


def package():
    """Its path, or None if it cannot be had. Run it only in a network namespace: it knows a metadata address."""
    if not any(_CACHE.rglob(FILE_NAME)) and shutil.which("micromamba"):
        wanted = FILE_NAME.removesuffix(".conda").replace("-", "=")
        options = ["--quiet", "--yes", "--no-deps", "--download-only", "--channel", "conda-forge"]
        command = ["micromamba", "create", *options, "--prefix", _CACHE / "unused", wanted]
        subprocess.run(command, env={**os.environ, "CONDA_PKGS_DIRS": str(_CACHE)}, check=False)
    return next(_CACHE.rglob(FILE_NAME), None)


if __name__ == "__main__":
    print(package() or f"The tests of mounts will be skipped: each {MISSING}.")
