"""Which files are synced: what git tracks or would add, less `.tpuvmignore`."""

import functools
import os
import stat
from dataclasses import dataclass, field
from pathlib import Path

from provision.errors import BadInput
from provision.filesync import git
from provision.spec.documents import read_text
from provision.state import home


@dataclass
class Listing:
    # These are files and links, by their relative paths.
    statuses: dict[str, os.stat_result] = field(default_factory=dict)
    untracked: set[str] = field(default_factory=set)
    empty_submodules: list[str] = field(default_factory=list)
    repositories: list[Path] = field(default_factory=list)  # The first is the root, which may be a plain folder.


def _git(folder: Path, *arguments: str) -> list[str]:
    result = git.run(folder, *arguments)
    if result.returncode != 0:
        raise BadInput(f"git cannot list the files in {folder}: {os.fsdecode(result.stderr).strip()}")
    return [name for name in os.fsdecode(result.stdout).split("\0") if name]


def _add_repository(listing: Listing, folder: Path, prefix: str) -> None:
    """Add its files, with those of its submodules and nested repositories."""
    place: list[str] = []
    if not any((parent / ".git").exists() for parent in (folder, *folder.parents)) or _ignored_whole(folder):
        place = [f"--git-dir={_empty_repository()}", "--work-tree=."]
    listing.repositories.append(folder)
    top = f"{folder}/"
    for line in dict.fromkeys(
        _git(folder, *place, "ls-files", "-z", "-t", "--cached", "--others", "--exclude-standard")
    ):
        tag, name = line[0], line[2:].rstrip("/")
        try:
            status = os.lstat(top + name)
        except (FileNotFoundError, NotADirectoryError):
            continue  # It was deleted, and that is not yet committed.
        if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
            listing.statuses[prefix + name] = status
            if tag == "?":
                listing.untracked.add(prefix + name)
            continue
        before = len(listing.statuses)
        if os.path.exists(f"{top}{name}/.git"):
            _add_repository(listing, folder / name, f"{prefix}{name}/")
        if len(listing.statuses) == before and _is_submodule(folder, name):
            listing.empty_submodules.append(prefix + name)


def _is_submodule(repository: Path, name: str) -> bool:
    return git.answer(repository, "--literal-pathspecs", "ls-files", "--stage", "--", name).startswith("160000 ")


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


def list_files(root: Path, withheld: set[Path]) -> Listing:
    return leave_out(list_unignored(root), root, withheld)


def list_unignored(root: Path) -> Listing:
    """All that git does not ignore."""
    listing = Listing()
    _add_repository(listing, root, "")
    return listing


def leave_out(listing: Listing, root: Path, withheld: set[Path]) -> Listing:
    """Take out what is withheld, lies behind a link or is in `.tpuvmignore`."""
    statuses = listing.statuses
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
        listing.empty_submodules = [name for name in listing.empty_submodules if not ignore.match_file(f"{name}/")]
    listing.statuses = statuses
    return listing
