"""The little that we must know of the user's requirements. uv does the parsing."""

import os
import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

from provision.errors import BadInput
from provision.spec.documents import read_text

_INCLUDE = re.compile(r"(?:-[rc]|--requirement[ =]|--constraint[ =])\s*(.+)")
_INDEX = re.compile(r"(-[fi]|--find-links|--index-url|--extra-index-url)[ =]*(.+)")
_LOCAL = re.compile(r"(?:(?:-e|--editable)[ =]*|[\w.\[\],-]+ *@ *)?(?:file:)?([./][^[;#]*)")
_LONG = {"-f": "--find-links", "-i": "--index-url"}
_USERINFO = re.compile(r"(?:git\+)?https?://([^/@\s]+)@([^/\s]+)")


@dataclass
class Requirements:
    base: Path  # relative paths start here
    file: Path | None = None
    listed: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)  # all that bears on the resolution, without comments
    indexes: list[tuple[str, str | Path]] = field(default_factory=list)  # option, and its URL or folder
    prereleases: bool = False
    logins: dict[str, str] = field(default_factory=dict)  # host: `${NAME}`, as written before the @

    def _scan_file(self, path: Path, seen: set[Path]) -> None:
        if (path := path.resolve()) in seen:
            return
        seen.add(path)
        if path.name == "pyproject.toml":
            self._scan_project(path)
        else:
            self._scan_lines(read_text(path).replace("\\\n", "").splitlines(), path.parent, path.name, seen)

    def _scan_project(self, path: Path) -> None:
        try:
            settings = tomllib.loads(read_text(path))
        except tomllib.TOMLDecodeError as error:
            raise BadInput(f"{path} is not valid TOML: {error}") from error
        project, uv = settings.get("project", {}), settings.get("tool", {}).get("uv", {})
        self.lines.append(repr([project.get("dependencies"), project.get("optional-dependencies"), uv]))
        for line in project.get("dependencies", []):
            self._scan_login(str(line), path.name)
        self.indexes += [("--extra-index-url", index["url"]) for index in uv.get("index", []) if "url" in index]
        for _, url in self.indexes:
            self._scan_login(str(url), path.name)

    def _scan_lines(self, lines: list[str], folder: Path, source: str, seen: set[Path]) -> None:
        for line in filter(None, (" ".join(re.sub(r"(^|\s)#.*", "", line).split()) for line in lines)):
            self.lines.append(line)
            self._scan_login(line, source)
            if line == "--pre":
                self.prereleases = True
            elif (include := _INCLUDE.fullmatch(line)) and "://" not in line:
                self._scan_file(folder / include[1].strip("\"'"), seen)
            elif index := _INDEX.fullmatch(line):
                place = index[2].strip("\"'")
                local = folder / place if (folder / place).exists() else self.base / place
                self.indexes.append((_LONG.get(index[1], index[1]), place if "://" in place else local))
            elif project := _LOCAL.match(line):
                self._scan_local(self.base / project[1].strip(), seen)

    def _scan_local(self, folder: Path, seen: set[Path]) -> None:
        """A local project's own dependencies are part of the lock."""
        if (folder / "pyproject.toml").is_file():
            self._scan_file(folder / "pyproject.toml", seen)
        self.lines += [read_text(folder / name) for name in ("setup.py", "setup.cfg") if (folder / name).is_file()]

    def _scan_login(self, line: str, source: str) -> None:
        for login, host in _USERINFO.findall(line):
            if not re.fullmatch(r"([^:]*:)?\$\{[A-Z0-9_]+\}(:[\w-]*)?", login):
                raise BadInput(
                    f"{source}: the address on {host} holds a credential, which must not go into the lock",
                    hint=f"write it as https://user:${{TOKEN}}@{host}/..., and list TOKEN under `secrets`",
                )
            self.logins[host] = login


def scan(given: Path | list[str], base: Path) -> Requirements:
    if isinstance(given, Path):
        requirements = Requirements(base, file=given)
        requirements._scan_file(given, set())
    else:
        requirements = Requirements(base, listed=given)
        requirements._scan_lines(given, base, "requirements", set())
    return requirements


def relative_to_workdir(path: Path, workdir: Path | None) -> str:
    """A local requirement reaches workers with the code, so it has to lie inside the workdir."""
    resolved = Path(os.path.realpath(path))
    if workdir is None or not resolved.is_relative_to(workdir.resolve()):
        raise BadInput(
            f"the requirement {resolved} lies outside the workdir{f' {workdir}' if workdir else ''}, "
            "so workers would not have it",
            hint="move it inside, set `workdir`, or require it by its git address",
        )
    return resolved.relative_to(workdir.resolve()).as_posix()
