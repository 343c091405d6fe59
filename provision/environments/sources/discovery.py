"""Find the file in which a project states its packages, and the framework that they call for."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from provision.agent.files import read_bytes
from provision.environments.sources import conda
from provision.environments.sources.project import Project

_DEEPEST = 4
_NOT_THE_PROJECTS = re.compile(
    r"(?i)\..*|docs?(_.*)?|tests?|testdata|examples?|benchmarks?|third[-_]party|vendor|external|node_modules|build|dist"
    r"|venv|site-packages|__pycache__"
)
_SIDE_FILE = re.compile(r"(?i)(^|[^a-z])(dev|docs?|tests?|testing|lint|ci|build)([^a-z]|$)")
_OTHER_HARDWARE = re.compile(r"(?i)gpu|cuda|rocm|mac|metal|windows")
_FRAMEWORKS = (
    ("torch-tpu", {"torch-tpu"}),
    ("pt-2.x", {"torch-xla"}),
    ("jax", {"jax", "jaxlib", "flax", "optax", "equinox", "dm-haiku", "chex", "orbax-checkpoint", "torchax"}),
    ("tf-2.x", {"tensorflow-tpu"}),
    ("pt-2.x", {"torch", "torchvision", "lightning", "pytorch-lightning"}),
    ("tf-2.x", {"tensorflow", "tensorflow-cpu"}),
)


def find(folder: Path) -> list[Path]:
    """The candidates, best first."""
    project = Project(folder)
    found = _project_file(project) if project.states_dependencies or project.lock_file() else []
    files = list(_walk(folder))
    listed = [path for path in files if _is_requirements_file(path) and not _SIDE_FILE.search(path.stem)]
    environments = [path for path in files if _is_conda_file(path)]
    nested = [path for path in files if path.name in ("pyproject.toml", "setup.py") and path.parent != folder]

    def rank(path: Path) -> tuple[bool, bool, int, bool, int, str]:
        name = path.relative_to(folder).as_posix()
        for_tpu = re.search(r"(?i)(^|[^a-z])tpu", name) is not None
        return not for_tpu, bool(_OTHER_HARDWARE.search(name)), name.count("/"), path.suffix == ".in", len(name), name

    found += sorted(listed, key=rank) + sorted(environments, key=rank)
    if not found and project.is_package:
        found = _project_file(project)
    if not found:
        for path in sorted(nested, key=rank):
            if (inner := Project(path.parent)).states_dependencies:
                found += _project_file(inner)
    return list(dict.fromkeys(found))


def _project_file(project: Project) -> list[Path]:
    lock = project.lock_file()
    if lock and lock.parent == project.folder:
        return [lock]
    described = project.get("project") or project.needs_poetry or project.get("tool.uv.workspace")
    setup = project.folder / "setup.py"
    return [setup if setup.is_file() and not described else project.files[0]]


def _walk(top: Path) -> Iterator[Path]:
    for visited, (folder, subfolders, names) in enumerate(os.walk(top)):
        here = Path(folder)
        is_foreign = here != top and (
            ".git" in (*names, *subfolders) or {"pyvenv.cfg", "conda-meta"} & {*names, *subfolders}
        )
        if is_foreign or len(here.parts) - len(top.parts) >= _DEEPEST:
            subfolders.clear()
        subfolders[:] = sorted(name for name in subfolders if not _NOT_THE_PROJECTS.fullmatch(name))
        if not is_foreign:
            yield from (
                here / name for name in names if name.endswith((".txt", ".in", ".toml", "setup.py", *conda.SUFFIXES))
            )
        if visited > 2000:  # A data set can have millions of folders.
            return


def _is_requirements_file(path: Path) -> bool:
    named = "requirements" in path.name.lower() or path.parent.name.lower() == "requirements"
    return named and path.suffix in (".txt", ".in") and "constraints" not in path.name and path.is_file()


def _is_conda_file(path: Path) -> bool:
    if path.suffix not in conda.SUFFIXES or not re.search(r"(?i)env|conda", path.stem) or not path.is_file():
        return False
    return re.search(rb"(?m)^\W*dependencies:", read_bytes(str(path))) is not None


def framework_for(texts: list[str]) -> str | None:
    """The `env` that suits requirements which are written like this."""
    words = {re.sub(r"[_.]", "-", word) for text in texts for word in re.findall(r"[a-z][\w.-]*", text.lower())}
    return next((env for env, names in _FRAMEWORKS if names & words), None)
