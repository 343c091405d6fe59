"""The files to sync: what git would show, uncommitted edits included, less `.tpuvmignore`."""

import functools
import hashlib
import json
import os
import re
import stat
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from provision.agent.code import fingerprint, signature
from provision.agent.files import read_json
from provision.errors import BadInput
from provision.events import Events
from provision.spec.documents import read_text
from provision.state import home
from provision.syncing import git

MAX_FILES = 200_000
MAX_BYTES = 2_000_000_000


@dataclass(frozen=True)
class Tree:
    root: Path
    files: dict[str, str]  # path: fingerprint
    digest: str
    revision: dict[str, str]  # as variables

    @property
    def folder(self) -> str:
        return self.root.name


def _git(folder: Path, *arguments: str) -> list[str]:
    result = git.run(folder, *arguments)
    if result.returncode != 0:
        raise BadInput(f"git cannot list the files in {folder}: {os.fsdecode(result.stderr).strip()}")
    return [name for name in os.fsdecode(result.stdout).split("\0") if name]


def _listed(folder: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Files and links by their relative paths, with those of submodules and nested repositories."""
    place: list[str] = []
    if not any((parent / ".git").exists() for parent in (folder, *folder.parents)) or _ignored_whole(folder):
        place = [f"--git-dir={_empty_repository()}", "--work-tree=."]
    listing = [*place, "ls-files", "-z", "--cached", "--others"]
    top = f"{folder}/"
    for listed in dict.fromkeys(_git(folder, *listing, "--exclude-standard")):
        name = listed.rstrip("/")
        try:
            status = os.lstat(top + name)
        except (FileNotFoundError, NotADirectoryError):
            continue  # deleted, and not yet committed
        if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
            yield name, status
        elif os.path.exists(f"{top}{name}/.git"):
            yield from ((f"{name}/{inner}", found) for inner, found in _listed(folder / name))


def _ignored_whole(folder: Path) -> bool:
    """A folder that the repository around it ignores is, to us, a plain folder."""
    if (folder / ".git").exists():
        return False
    return git.run(folder, "check-ignore", "-q", ".").returncode == 0


def _empty_repository() -> Path:
    path = home.folder("cache") / "empty.git"
    if not (path / "HEAD").exists():
        _git(path.parent, "init", "--quiet", "--bare", "--template=", path.name)
    return path


def _statuses(root: Path, withheld: set[Path]) -> dict[str, os.stat_result]:
    statuses = dict(_listed(root))
    # Git still lists what a folder held when a link has since taken its place.
    links = {name for name, status in statuses.items() if stat.S_ISLNK(status.st_mode)}
    hidden = {str(path.relative_to(root)) for path in withheld if path.is_relative_to(root)}
    if closed := {*links, *hidden}:

        @functools.cache
        def below(folder: str) -> bool:
            return bool(folder) and (folder in closed or below(folder.rpartition("/")[0]))

        statuses = {n: status for n, status in statuses.items() if n not in hidden and not below(n.rpartition("/")[0])}
    if (root / ".tpuvmignore").is_file():
        import pathspec

        ignore = pathspec.GitIgnoreSpec.from_lines(read_text(root / ".tpuvmignore").splitlines())
        statuses = {name: status for name, status in statuses.items() if not ignore.match_file(name)}
    return statuses


def is_private_key(path: str) -> bool:
    with open(path, "rb") as file:
        start = file.read(40)
    by_name = re.fullmatch(r"id_\w+|google_compute_engine", os.path.basename(path)) or "/.ssh/" in path
    return start.startswith(b"-----BEGIN OPENSSH PRIVATE KEY") or bool(by_name and b"PRIVATE KEY" in start)


def _fingerprint(path: str, status: os.stat_result) -> str | None:
    """None for a private SSH key."""
    try:
        small = stat.S_ISREG(status.st_mode) and status.st_size < 20_000
        return None if small and is_private_key(path) else fingerprint(path, status)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}", hint="mend or ignore it") from error


def _check_size(root: Path, statuses: dict[str, os.stat_result]) -> None:
    too_many = len(statuses) > MAX_FILES
    if too_many or sum(status.st_size for status in statuses.values()) > MAX_BYTES:
        weights: Counter[str] = Counter()
        for name, status in statuses.items():
            weights[name.partition("/")[0]] += 1 if too_many else status.st_size
        largest = [
            f"{name} ({f'{n:,} files' if too_many else f'{n / 1e6:,.0f} MB'})" for name, n in weights.most_common(3)
        ]
        raise BadInput(
            f"{root} is past sync's limit of {MAX_FILES:,} files or {MAX_BYTES // 10**9} GB: {', '.join(largest)}",
            hint="list what workers do not need in .gitignore or .tpuvmignore",
        )


def scan(workdir: Path, env_file: Path | None, events: Events) -> Tree:
    root = workdir.resolve()
    if root.name in ("", ".tpuvm", ".ssh") or not root.is_dir():
        raise BadInput(f"{workdir} cannot be the workdir", hint="set `workdir` to your project's folder")
    withheld = {
        home.path().resolve(),
        *([env_file.resolve(), env_file.parent.resolve() / env_file.name] if env_file else []),
    }
    statuses = _statuses(root, withheld)
    _check_size(root, statuses)
    cache_path = home.folder("cache", "trees") / f"{hashlib.sha256(bytes(root)).hexdigest()[:20]}.json"
    cached = read_json(str(cache_path), {})
    files, settled, recent = {}, {}, time.time_ns() - 2 * 10**9
    for name, status in sorted(statuses.items()):
        entry = cached.get(name)
        if entry is None or entry[1] != signature(status):
            entry = [_fingerprint(f"{root}/{name}", status), signature(status)]
        if entry[0] is None:
            events.warning(f"{name} is a private key, so it is not synced. Ignore it, or list it under `files`.")
        else:
            files[name] = entry[0]
        if status.st_ctime_ns < recent:  # a file written just now could change again within the clock's tick
            settled[name] = entry
    if settled != cached:
        home.write_atomically(cache_path, json.dumps(settled))
    return Tree(root, files, hashlib.sha256(json.dumps(files).encode()).hexdigest(), git.revision(root))
