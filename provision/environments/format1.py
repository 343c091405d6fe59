"""The digest of inputs that a lock of format 1 holds. It must never change, or those locks would turn stale."""

import dataclasses
import re
import tomllib
from pathlib import Path

from provision.environments.lockfile import digest_of
from provision.spec.definitions import find_environment, is_definition
from provision.spec.documents import read_text
from provision.spec.model import Spec

_INCLUDE = re.compile(r"(?:-[rc]|--requirement[ =]|--constraint[ =])\s*(.+)")
_LOCAL = re.compile(r"(?:(?:-e|--editable)[ =]*|[\w.\[\],-]+ *@ *)?(?:file:)?([./][^[;#]*)")
_LATER_KEYS = ("python", "extras", "groups", "omit", "overrides", "resolution", "find_links")


def inputs_digest(spec: Spec, base: Path) -> str | None:
    """None if the settings ask for something that format 1 could not hold."""
    if any(getattr(spec, key) for key in _LATER_KEYS):
        return None
    if isinstance(spec.requirements, list):
        lines = _listed_lines(spec.requirements, base, base, set())
    elif spec.requirements.is_file() and spec.requirements.suffix != ".lock":
        lines = _file_lines(spec.requirements, base, set())
    else:
        return None
    definition = None
    if is_definition(spec.env):
        fields = dataclasses.asdict(find_environment(spec.env, None))
        definition = {key: value for key, value in fields.items() if value}
    return digest_of([Path(spec.env).name, definition, spec.torch_build, lines])


def _file_lines(path: Path, base: Path, seen: set[Path]) -> list[str]:
    path = path.resolve()
    if path in seen:
        return []
    seen.add(path)
    if path.name != "pyproject.toml":
        return _listed_lines(read_text(path).replace("\\\n", "").splitlines(), path.parent, base, seen)
    settings = tomllib.loads(read_text(path))
    project, uv = settings.get("project", {}), settings.get("tool", {}).get("uv", {})
    return [repr([project.get("dependencies"), project.get("optional-dependencies"), uv])]


def _listed_lines(written: list[str], folder: Path, base: Path, seen: set[Path]) -> list[str]:
    lines = []
    for text in written:
        line = " ".join(re.sub(r"(^|\s)#.*", "", text).split())
        if not line:
            continue
        lines.append(line)
        if (include := _INCLUDE.fullmatch(line)) and "://" not in line:
            lines += _file_lines(folder / include[1].strip("\"'"), base, seen)
        elif local := _LOCAL.match(line):
            project = base / local[1].strip()
            if (project / "pyproject.toml").is_file():
                lines += _file_lines(project / "pyproject.toml", base, seen)
            lines += [read_text(project / name) for name in ("setup.py", "setup.cfg") if (project / name).is_file()]
    return lines
