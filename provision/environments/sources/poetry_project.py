"""A Poetry project, read by Poetry itself. uv fetches that into its cache the first time."""

import json
import sys
from pathlib import Path
from typing import Any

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
    requirements.lines += _ask(uv, requirements)["lines"]
