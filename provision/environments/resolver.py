"""Ask uv for the packages, on the laptop, for the worker's Python and platform."""

import json
import os
import re
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import uv

from provision.catalog.environments import Environment
from provision.environments import libtpu, uv_errors
from provision.environments.lockfile import Package
from provision.environments.requirements import Requirements, relative_to_workdir
from provision.errors import BadInput, TpuvmError
from provision.secret import Secret, redact
from provision.state import home

_TIMEOUT_SECONDS = 1800


@dataclass(frozen=True)
class Resolver:
    requirements: Requirements
    workdir: Path | None = None
    secrets: Mapping[str, Secret] = field(default_factory=dict)
    use_catalog: bool = True  # for the hashes of libtpu

    def resolve(self, environment: Environment, preferred: list[Package]) -> list[Package]:
        """The environment's pins cannot move. Preferred versions move only where a requirement demands it."""
        with tempfile.TemporaryDirectory(dir=home.folder("cache")) as scratch:
            folder = Path(scratch).resolve()
            links = [f"--find-links {link}" for link in environment.find_links]
            releases = libtpu.known_releases(environment.python, []) if self.use_catalog else {}
            known = {one.name: one for one in releases.values() if f"libtpu=={one.version}" in environment.pins}
            placeholders = [libtpu.write_placeholder(folder, package) for package in known.values()]
            pins = "\n".join([*links, "pip", *environment.pins, *placeholders, *self.requirements.listed])
            (folder / "omit.in").write_text("\n".join(f"{name}; python_version < '0'" for name in environment.omit))
            output = folder / "pylock.toml"
            output.write_text(_as_preferences(preferred))
            arguments = [
                *([str(self.requirements.file)] if self.requirements.file else []),
                "-",
                f"--output-file={output}",
                f"--python-version={environment.python}",
                f"--python-platform=x86_64-manylinux_{environment.glibc.replace('.', '_')}",
                *([f"--overrides={(folder / 'omit.in').as_uri()}"] if environment.omit else []),
                *(["--prerelease=allow"] if self.requirements.prereleases else []),
            ]
            try:
                # As pip does, take the best version from any index; the lock's hashes then fix the files.
                self._compile(["--index-strategy=unsafe-best-match", *arguments], pins, folder)
            except uv_errors.NotOnIndex:
                # uv tells a refusal from an absence only when it stops at the first index.
                self._compile(["--index-strategy=first-index", *arguments], pins, folder)
                raise
            entries = tomllib.loads(output.read_text()).get("packages", [])
            return [known.get(entry["name"]) or self._package(entry, folder) for entry in entries]

    def _compile(self, arguments: list[str], pins: str, scratch: Path) -> None:
        variables = {
            "UV_CACHE_DIR": str(home.folder("cache", "uv")),
            **os.environ,
            **{name: secret.reveal() for name, secret in self.secrets.items() if f"${{{name}}}" in self._text()},
            "TMPDIR": str(scratch),
            "UV_NO_WRAP": "1",
            "GIT_TERMINAL_PROMPT": "0",
        }
        options = ["--quiet", "--no-header", "--no-python-downloads", "--color=never", f"--python={sys.executable}"]
        command = [uv.find_uv_bin(), "pip", "compile", *options, *arguments]
        try:
            result = subprocess.run(
                command, input=pins, cwd=self.requirements.base, env=variables, capture_output=True, text=True,
                timeout=_TIMEOUT_SECONDS,
            )  # fmt: skip
        except subprocess.TimeoutExpired as error:
            raise TpuvmError(f"resolving the requirements took over {_TIMEOUT_SECONDS} s") from error
        if result.returncode != 0:
            raise uv_errors.classify(redact(result.stderr, self.secrets.values()))

    def _text(self) -> str:
        return "\n".join(self.requirements.lines)

    def _package(self, entry: dict[str, Any], folder: Path) -> Package:
        name, version = entry["name"], entry.get("version", "")
        if vcs := entry.get("vcs"):
            ref, subdirectory = vcs.get("requested-revision", ""), vcs.get("subdirectory", "")
            git = self._url(vcs["url"])
            return Package(name, version, git=git, ref=ref, commit=vcs["commit-id"], subdirectory=subdirectory)
        if directory := entry.get("directory"):
            path = relative_to_workdir(folder / directory["path"], self.workdir)
            return Package(name, path=path, editable=directory.get("editable", False))
        archive = entry.get("archive", {})
        files = [file for file in (archive, entry.get("sdist"), *entry.get("wheels", [])) if file]
        hashes = sorted({f"sha256:{file['hashes']['sha256']}" for file in files if "sha256" in file.get("hashes", {})})
        if not hashes:
            raise BadInput(f"no SHA-256 can be had for {name} {version}", hint="require it by the URL of its wheel")
        if "path" in archive:
            return Package(
                name, version, path=relative_to_workdir(folder / archive["path"], self.workdir), hashes=hashes
            )
        url = self._url(archive.get("url", ""))
        return Package(name, version, url=url, subdirectory=archive.get("subdirectory", ""), hashes=hashes)

    def _url(self, url: str) -> str:
        """With `${NAME}` where the user wrote it, never the value that uv put there."""
        match = re.match(r"(https?://)(?:[^/@]*@)?([^/]+)(.*)", url)
        if match is None:
            return url
        login = self.requirements.logins.get(match[2])
        url = f"{match[1]}{f'{login}@' if login else ''}{match[2]}{match[3]}"
        for name in re.findall(r"\$\{([A-Z0-9_]+)\}", self._text()):
            if name in self.secrets:
                url = url.replace(self.secrets[name].reveal(), f"${{{name}}}")
        return url


def _as_preferences(packages: list[Package]) -> str:
    """uv keeps the versions and commits that it finds in its output file."""
    lines = ['lock-version = "1.0"', 'created-by = "tpuvm"']
    for package in packages:
        if package.version:
            lines += ["[[packages]]", f"name = {json.dumps(package.name)}", f"version = {json.dumps(package.version)}"]
        if package.version and package.git:
            source = {"type": "git", "url": package.git, "requested-revision": package.ref, "commit-id": package.commit}
            lines += ["[packages.vcs]", *(f"{key} = {json.dumps(value)}" for key, value in source.items() if value)]
    return "\n".join(lines if len(lines) > 2 else [*lines, "packages = []"]) + "\n"
