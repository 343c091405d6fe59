"""A project's own lock, as the entries of a pylock.toml."""

import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

from packaging.utils import canonicalize_name

from provision.environments.pins import parse_all
from provision.environments.pylock import Entry
from provision.environments.requirements import Requirements
from provision.environments.sources.project import LARGEST_LOCK, read_toml, strings_in
from provision.environments.uv_errors import classify
from provision.environments.uv_tool import Uv, read_parents
from provision.errors import BadInput


@dataclass(frozen=True)
class ProjectLock:
    entries: list[Entry]
    folder: Path  # Their relative paths start here.
    parents: dict[str, set[str]] = field(default_factory=dict)
    groups: list[str] = field(default_factory=list)  # Its markers are evaluated with these.
    warning: str = ""


def all_entries(path: Path) -> list[Entry]:
    """Return every release in a uv.lock or poetry.lock, also those of extras and groups that were not chosen."""
    entries = []
    for package in read_toml(path, LARGEST_LOCK).get("package", []):
        wheels = [
            {"name": file.get("file"), "url": file.get("url", ""), "hashes": dict([file["hash"].split(":", 1)])}
            for file in package.get("wheels") or package.get("files", [])
            if "hash" in file
        ]
        if "version" in package:
            entries.append({"name": package["name"], "version": package["version"], "wheels": wheels})
    return entries


def stale_warning(lock: str, command: str) -> str:
    return f"{lock} is stale: it does not match pyproject.toml. Workers get what it says; `{command}` updates it."


def read_pylock(path: Path, requirements: Requirements) -> ProjectLock:
    content = read_toml(path, LARGEST_LOCK)
    entries = content.get("packages")
    is_named = isinstance(entries, list) and all(map(_is_well_formed, entries))
    if not str(content.get("lock-version")).startswith("1.") or not is_named:
        raise BadInput("it is not a version 1 lock with a list of named `packages`", hint="export it again")
    parents: dict[str, set[str]] = {}
    for entry in content["packages"]:
        for dependency in entry.get("dependencies", []):
            parents.setdefault(dependency.get("name", ""), set()).add(entry["name"])
    groups = [*strings_in(content.get("default-groups")), *requirements.groups]
    unmet = _unmet_dependencies(content["packages"], requirements)
    warning = f"{path.name} is stale: it lacks {unmet[0]}, which pyproject.toml asks for." if unmet else ""
    return ProjectLock(content["packages"], path.parent, parents, groups, warning)


def _is_well_formed(entry: object) -> bool:
    if not isinstance(entry, dict) or not isinstance(entry.get("name"), str):
        return False
    dependencies = entry.get("dependencies", [])
    are_tables = isinstance(dependencies, list) and all(isinstance(one, dict) for one in dependencies)
    return are_tables and isinstance(entry.get("version", ""), str)


def _unmet_dependencies(entries: list[Entry], requirements: Requirements) -> list[str]:
    """A pylock.toml holds no digest of its inputs, so it is compared with the project's own list."""
    unmet = []
    for wanted in parse_all(requirements.project.strings("project.dependencies") if requirements.project else []):
        named = [entry for entry in entries if canonicalize_name(entry["name"]) == canonicalize_name(wanted.name)]
        versions = [entry.get("version") for entry in named]
        if not wanted.marker and not any(not one or wanted.specifier.contains(one, True) for one in versions):
            unmet.append(str(wanted))
    return unmet


def export_uv_lock(uv: Uv, requirements: Requirements) -> ProjectLock:
    # The project's settings are left unread, since they may ask for another release of uv than ours.
    command = ["export", "--frozen", "--no-config", "--no-default-groups", "--no-header"]
    command += [f"--extra={name}" for name in requirements.extras]
    command += [f"--group={name}" for name in requirements.groups]
    # uv downloads a file whose index gives no hash, and finds the login for that by the index's name.
    for index in requirements.project.indexes() if requirements.project else []:
        if re.fullmatch(r"[\w.-]+", str(index.get("name", ""))) and re.fullmatch(r"https?://[^@$]+", index["url"]):
            command.append(f"--index={index['name']}={index['url']}")
    exported = uv.run([*command, "--format=pylock.toml"], requirements.base).stdout
    annotated = uv.run([*command, "--no-hashes"], requirements.base).stdout
    entries = tomllib.loads(exported).get("packages", [])
    warning = _check_uv_lock(uv, requirements) if requirements.project else ""
    return ProjectLock(entries, requirements.base, read_parents(annotated), warning=warning)


def _check_uv_lock(uv: Uv, requirements: Requirements) -> str:
    """A fresh lock passes with no network. With a stale one uv starts to resolve, and says so or fails for that."""
    result = uv.attempt(["lock", "--check", "--offline"], requirements.base)
    if result.returncode == 0:
        return ""
    if re.search(r"needs to be updated|No solution found|[Nn]etwork connectivity is disabled", result.stderr):
        return stale_warning("uv.lock", "uv lock")
    return f"uv cannot tell whether uv.lock matches pyproject.toml: {classify(result.stderr).message}"
