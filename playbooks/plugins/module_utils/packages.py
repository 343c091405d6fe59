"""Install a lock's packages into a virtual environment."""

from __future__ import annotations

import os
import re
from typing import Any
from urllib.parse import quote

from .worker import ours, run, uv_variables, write

# Passes on only the secrets that the lock names, since a package's build runs with these variables.
_WITH_SECRETS = """
tpuvm_set() { case " $wanted " in *" $1 "*) export "$1=$2" ;; esac; }
wanted=$1; shift
if [ -f "$HOME/.tpuvm/secrets.sh" ]; then . "$HOME/.tpuvm/secrets.sh"; fi
exec "$@"
"""


def _file_url(workdir: str, path: str) -> str:
    return "file://" + quote(os.path.normpath(os.path.join(workdir, path)))


def _line(package: dict[str, Any], workdir: str) -> str:
    fragment = f"#subdirectory={package['subdirectory']}" if "subdirectory" in package else ""
    if "git" in package:
        line = f"{package['name']} @ git+{package['git']}@{package['commit']}{fragment}"
    elif package.get("editable"):
        line = f"-e {_file_url(workdir, package['path'])}"
    elif "path" in package:
        line = f"{package['name']} @ {_file_url(workdir, package['path'])}"
    elif "url" in package:
        line = f"{package['name']} @ {package['url']}{fragment}"
    else:
        line = f"{package['name']}=={package['version']}"
    return " ".join([line, *(f"--hash={digest}" for digest in package.get("hashes", []))])


def _index_lines(lock: dict[str, Any], workdir: str) -> list[str]:
    written = [line.split(" ", 1) for line in lock["indexes"]]
    places = [*written, *(("--find-links", link) for link in lock["environment"].get("find_links", []))]
    return [f"{option} {place if '://' in place else _file_url(workdir, place)}" for option, place in places]


def _install(folder: str, lock: dict[str, Any], workdir: str, packages: list[dict[str, Any]], *options: str) -> None:
    if not packages:
        return
    text = "\n".join([*_index_lines(lock, workdir), *(_line(package, workdir) for package in packages)]) + "\n"
    write(os.path.join(folder, "wanted.txt"), text)
    secrets = " ".join(re.findall(r"\$\{(\w+)\}", text))
    command = [ours("bin", "uv"), "pip", "install", "--quiet", "--python", os.path.join(folder, "bin", "python")]
    command += ["--no-deps", "--index-strategy=unsafe-best-match", *options, "-r", "wanted.txt"]
    run(["sh", "-c", _WITH_SECRETS, "sh", secrets, *command], folder, GIT_TERMINAL_PROMPT="0", **uv_variables())
    os.remove(os.path.join(folder, "wanted.txt"))


def install_all(folder: str, lock: dict[str, Any], workdir: str) -> None:
    _install(
        folder, lock, workdir, [package for package in lock["packages"] if "hashes" in package], "--require-hashes"
    )
    _install(folder, lock, workdir, [package for package in lock["packages"] if "git" in package])
    install_local(folder, lock, workdir)


def install_local(folder: str, lock: dict[str, Any], workdir: str) -> None:
    """The folders in the workdir, whose contents the lock does not fix."""
    local = [package for package in lock["packages"] if "path" in package and "hashes" not in package]
    _install(folder, lock, workdir, local, "--reinstall")
