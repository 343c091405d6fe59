"""A Poetry project, read by Poetry itself. uv fetches that into its cache the first time."""

import json
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

from provision.environments import cuda
from provision.environments.requirements import Requirements
from provision.environments.sources.locks import ProjectLock, stale_warning
from provision.environments.uv_tool import Uv
from provision.errors import BadInput

# The script uses their Python classes, so they are held to releases that it was tried with.
_TOOLS = ("poetry==2.5.3", "poetry-plugin-export==1.10.1")
_SCRIPT = Path(__file__).with_name("poetry_script.py")


def _ask(uv: Uv, requirements: Requirements) -> dict[str, Any]:
    question = {
        "folder": str(requirements.base),
        "extras": requirements.extras,
        "groups": ["main", *requirements.groups],
        "locked": requirements.lock_file is not None,
    }
    command = ["run", "--isolated", "--no-project", f"--python={sys.executable}", *(f"--with={one}" for one in _TOOLS)]
    printed = uv.run([*command, "python", "-I", str(_SCRIPT)], uv.scratch, json.dumps(question)).stdout
    answer: dict[str, Any] = json.loads(printed.splitlines()[-1])
    if "error" in answer:
        raise BadInput(answer["error"], hint="run `poetry check`, and `poetry lock` if the lock is stale")
    if answer["python"]:
        requirements.python.append(("pyproject.toml", answer["python"]))
    return answer


def export_lock(uv: Uv, requirements: Requirements) -> ProjectLock:
    answer = _ask(uv, requirements)
    parents = {name: set(names) for name, names in answer["parents"].items()}
    warning = "" if answer["fresh"] else stale_warning("poetry.lock", "poetry lock")
    return ProjectLock(answer["packages"], requirements.base, parents, warning=warning)


def add_dependencies(uv: Uv, requirements: Requirements) -> None:
    """Read the requirements of a project that has no lock."""
    indexes = requirements.project.indexes() if requirements.project else []
    urls = {str(index.get("name")).lower(): index["url"] for index in indexes if not cuda.is_cuda_page(index["url"])}
    tied: dict[str, list[dict[str, str]]] = {}
    for dependency in _ask(uv, requirements)["dependencies"]:
        requirements.lines.append(dependency["line"])
        if dependency["source"].lower() in urls:
            tied.setdefault(dependency["source"].lower(), []).append(dependency)
            requirements.tied_to_index.add(dependency["name"])
    for source, dependencies in tied.items():
        path = Path(tempfile.mkdtemp(dir=uv.scratch), "pyproject.toml")
        path.write_text(_tied_to_index(dependencies, source, urls[source]), encoding="utf-8")
        requirements.arguments.append(path.as_uri())


def _tied_to_index(dependencies: list[dict[str, str]], source: str, url: str) -> str:
    """A pyproject.toml, since nothing else tells uv to take a package from one index when others have that name."""
    name = json.dumps(re.sub(r"\W", "-", source))
    lines = [
        "[project]",
        'name = "poetry-source"',
        'version = "0"',
        f"dependencies = {json.dumps([dependency['line'] for dependency in dependencies])}",
        "[[tool.uv.index]]",
        f"name = {name}",
        f"url = {json.dumps(url)}",
        'format = "flat"' if url.endswith(".html") else 'format = "simple"',
        "explicit = true",
        "[tool.uv.sources]",
        *sorted({f"{json.dumps(dependency['name'])} = {{ index = {name} }}" for dependency in dependencies}),
    ]
    return "\n".join(lines)
