"""Pythons found on this machine, and a mirror that serves one as uv would download it."""

import hashlib
import json
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest


def find_python(version):
    installed = sorted(
        Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv")).glob(f"versions/{version}.*/bin/python3")
    )
    for candidate in filter(None, [*installed, shutil.which(f"python{version}")]):
        if subprocess.run([candidate, "-c", ""], capture_output=True).returncode == 0:
            return Path(candidate).resolve()
    pytest.skip(f"needs Python {version}")


def search_path_with_only(version, folder):
    folder.mkdir()
    (folder / "python3").symlink_to(find_python(version))
    return str(folder)


def fill_mirror(folder, version="3.11"):
    """Returns the path of a download list for uv: it checks each archive against the hash in its list."""
    python = find_python(version)
    prefix = python.parents[1]
    if prefix == Path("/usr"):
        pytest.skip(f"needs a Python {version} in a folder of its own")
    full = subprocess.check_output(
        [python, "-c", "import platform; print(platform.python_version())"], text=True
    ).strip()
    name = f"20260101/cpython-{full}-x86_64-unknown-linux-gnu-install_only.tar.gz"
    (folder / name).parent.mkdir(parents=True)

    def needed(member):
        unused = {"site-packages", "test", "__pycache__", "idlelib"} & set(member.name.split("/"))
        return None if unused or member.name.endswith(".a") else member

    with tarfile.open(folder / name, "w:gz", compresslevel=1) as archive:
        archive.add(python, f"python/bin/python{version}")
        archive.add(prefix / "lib", "python/lib", filter=needed)
        for alias in ("python", "python3"):
            link = tarfile.TarInfo(f"python/bin/{alias}")
            link.type, link.linkname = tarfile.SYMTYPE, f"python{version}"
            archive.addfile(link)
    entry = {
        **dict(zip(("major", "minor", "patch"), map(int, full.split(".")), strict=True)),
        **{"name": "cpython", "arch": {"family": "x86_64"}, "os": "linux", "libc": "gnu", "prerelease": ""},
        "url": f"https://github.com/astral-sh/python-build-standalone/releases/download/{name}",
        "sha256": hashlib.sha256((folder / name).read_bytes()).hexdigest(),
    }
    (folder / "downloads.json").write_text(json.dumps({f"cpython-{full}-linux-x86_64-gnu": entry}))
    return str(folder / "downloads.json")
