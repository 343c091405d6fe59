"""The files to sync: what git would show, uncommitted edits included, less `.tpuvmignore`."""

import hashlib
import json
import os
import stat
import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pathspec

from provision.agent.code import fingerprint, signature
from provision.agent.files import read_json
from provision.errors import BadInput
from provision.spec.documents import read_text
from provision.state import home

MAX_FILES = 200_000
MAX_BYTES = 2_000_000_000


@dataclass(frozen=True)
class Tree:
    root: Path
    files: dict[str, str]  # path: fingerprint
    digest: str

    @property
    def folder(self) -> str:
        return self.root.name


def _git(folder: Path, *arguments: str) -> list[str]:
    variables = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_INDEX_FILE")}
    try:
        result = subprocess.run(["git", *arguments], cwd=folder, env=variables, capture_output=True, timeout=600)
    except FileNotFoundError as error:
        raise BadInput("sync needs `git` to tell which files are ignored", hint="install git") from error
    if result.returncode != 0:
        raise BadInput(f"git cannot list the files in {folder}: {os.fsdecode(result.stderr).strip()}")
    return [name for name in os.fsdecode(result.stdout).split("\0") if name]


def _listed(folder: Path) -> Iterator[str]:
    """Relative paths, with those of submodules and nested repositories."""
    place: list[str] = []
    if not any((parent / ".git").exists() for parent in (folder, *folder.parents)) or _ignored_whole(folder):
        place = [f"--git-dir={_empty_repository()}", "--work-tree=."]
    listing = [*place, "ls-files", "-z", "--cached", "--others"]
    for name in dict.fromkeys(_git(folder, *listing, "--exclude-standard")):
        if (folder / name / ".git").exists() and not (folder / name).is_symlink():
            yield from (f"{name.rstrip('/')}/{inner}" for inner in _listed(folder / name))
        else:
            yield name


def _ignored_whole(folder: Path) -> bool:
    """A folder that the repository around it ignores is, to us, a plain folder."""
    if (folder / ".git").exists():
        return False
    return subprocess.run(["git", "check-ignore", "-q", "."], cwd=folder, capture_output=True).returncode == 0


def _empty_repository() -> Path:
    path = home.folder("cache") / "empty.git"
    if not (path / "HEAD").exists():
        _git(path.parent, "init", "--quiet", "--bare", "--template=", path.name)
    return path


def _statuses(root: Path, withheld: set[Path]) -> dict[str, os.stat_result]:
    names = list(_listed(root))
    if (root / ".tpuvmignore").is_file():
        ignore = pathspec.GitIgnoreSpec.from_lines(read_text(root / ".tpuvmignore").splitlines())
        names = [name for name in names if not ignore.match_file(name)]
    hidden = tuple(f"{path.relative_to(root)}/" for path in withheld if path.is_relative_to(root))
    statuses = {}
    for name in names:
        try:
            status = os.lstat(os.path.join(root, name))
        except (FileNotFoundError, NotADirectoryError):
            continue  # deleted, and not yet committed
        if (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)) and not f"{name}/".startswith(hidden):
            statuses[name] = status
    # Git still lists what a folder held when a link has since taken its place.
    links = tuple(f"{name}/" for name, status in statuses.items() if stat.S_ISLNK(status.st_mode))
    return {name: status for name, status in statuses.items() if not name.startswith(links)}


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


def scan(workdir: Path, env_file: Path | None) -> Tree:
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
            try:
                entry = [fingerprint(os.path.join(root, name), status), signature(status)]
            except OSError as error:
                raise BadInput(f"cannot read {root / name}: {error.strerror}", hint="mend or ignore it") from error
        files[name] = entry[0]
        if status.st_ctime_ns < recent:  # a file written just now could change again within the clock's tick
            settled[name] = entry
    if settled != cached:
        home.write_atomically(cache_path, json.dumps(settled))
    return Tree(root, files, hashlib.sha256(json.dumps(files).encode()).hexdigest())
