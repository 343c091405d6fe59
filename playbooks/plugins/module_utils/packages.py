"""Install a lock's packages into a virtual environment."""

from __future__ import annotations

import os
import re
from typing import Any
from urllib.parse import quote

from .worker import Failure, attempt, ours, run, uv_variables, write

# Passes on only the secrets that the lock names, since a package's build runs with these variables.
_WITH_SECRETS = """
tpuvm_set() { case " $wanted " in *" $1 "*) export "$1=$2" ;; esac; }
wanted=$1; shift
if [ -f "$HOME/.tpuvm/secrets.sh" ]; then . "$HOME/.tpuvm/secrets.sh"; fi
exec "$@"
"""
_TPU_ONLY = ("libtpu", "libtpu-nightly")


def left_out(lock: dict[str, Any]) -> list[str]:
    """The lock's packages that this worker does without: one that declares the CPU never loads libtpu."""
    if os.environ.get("TPUVM_PLATFORM") != "cpu":
        return []
    return [package["name"] for package in lock["packages"] if package["name"] in _TPU_ONLY]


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


def _not_on_index(package: str, printed: str) -> str:
    if refusal := re.search(r"index(?: URL)? \((\S+)\) (?:returned a|could not be queried).*?(40[13] \w+)", printed):
        return f"the package index {refusal[1]} refuses {package} ({refusal[2]}); ask its administrator to allow it"
    return f"the package index that this worker uses has no {package}; add an index that has it to the requirements"


def _install(folder: str, lock: dict[str, Any], workdir: str, packages: list[dict[str, Any]], *options: str) -> None:
    if not packages:
        return
    text = "\n".join([*_index_lines(lock, workdir), *(_line(package, workdir) for package in packages)]) + "\n"
    write(os.path.join(folder, "wanted.txt"), text)
    secrets = " ".join(re.findall(r"\$\{(\w+)\}", text))
    command = [ours("bin", "uv"), "pip", "install", "--quiet", "--python", os.path.join(folder, "bin", "python")]
    command = ["sh", "-c", _WITH_SECRETS, "sh", secrets, *command, "--no-deps", *options, "-r", "wanted.txt"]
    variables = {"GIT_TERMINAL_PROMPT": "0", **uv_variables()}
    try:
        run([*command, "--index-strategy=unsafe-best-match"], folder, **variables)
    except Failure as error:
        # Every version is pinned, so when uv finds no solution it is the index that lacks something.
        absent = re.search(r"(\S+) was not found in the package registry|there is no version of (\S+)", str(error))
        if absent is None:
            raise
        # uv tells a refusal from an absence only when it stops at the first index.
        printed = attempt([*command, "--index-strategy=first-index", "--dry-run"], folder, **variables).stderr
        raise Failure(_not_on_index(absent[1] or absent[2], printed)) from error
    os.remove(os.path.join(folder, "wanted.txt"))


def install_all(folder: str, lock: dict[str, Any], workdir: str) -> None:
    skipped = left_out(lock)
    wanted = [package for package in lock["packages"] if package["name"] not in skipped]
    _install(folder, lock, workdir, [package for package in wanted if "hashes" in package], "--require-hashes")
    _install(folder, lock, workdir, [package for package in wanted if "git" in package])
    install_local(folder, lock, workdir)


def complete_image(folder: str, lock: dict[str, Any], workdir: str, absent: list[str]) -> None:
    """Install what an image from a CPU worker lacks and this worker needs."""
    needed = set(absent) - set(left_out(lock))
    wanted = [package for package in lock["packages"] if package["name"] in needed]
    try:
        _install(folder, lock, workdir, wanted, "--require-hashes")
    except Failure as error:
        raise Failure(
            f"the image was saved on a CPU worker, without {', '.join(sorted(needed))}, which a TPU needs. "
            f"Save it again from a TPU, or let workers reach an index that has it: {error}"
        ) from error


def install_local(folder: str, lock: dict[str, Any], workdir: str) -> None:
    """The folders in the workdir, whose contents the lock does not fix."""
    local = [package for package in lock["packages"] if "path" in package and "hashes" not in package]
    _install(folder, lock, workdir, local, "--reinstall")
