"""Tell of a file that lists the project's packages, where the settings name none."""

import os
import shlex
from pathlib import Path

from provision.context.target import Target
from provision.environments.sources import discovery
from provision.environments.suggestion import suggest
from provision.errors import BadInput
from provision.operations.lock import project_folder


def find(target: Target) -> Path | None:
    """`requirements: []` says that the user means to have none."""
    spec = target.spec
    if "requirements" in spec.model_fields_set or spec.image or not (target.settings.config or spec.workdir):
        return None
    folder = project_folder(target)
    try:
        return next(iter(discovery.find(folder)), None)
    except BadInput:
        return folder / "pyproject.toml"


def describe(path: Path) -> tuple[str, str]:
    """What is amiss, and the way to take the file."""
    name = os.path.relpath(path)
    return (
        f"{name} lists packages, and is not used: workers get none of them",
        f"add --requirements {shlex.quote(name)}, or set `requirements` in tpuvm.yaml (to [] for none)",
    )


def warn(target: Target) -> None:
    if path := find(target):
        target.events.warning("{}. To take it, {}.".format(*describe(path)))


def offer(target: Target) -> bool:
    """Whether the user took the file, which then counts as given by flag. `--yes` never changes what is installed."""
    path = find(target)
    if path is None:
        return False
    settings = {"requirements": str(path)}
    if "env" not in target.spec.model_fields_set and (env := suggest(path.parent, path.name).settings.get("env")):
        settings["env"] = env
    question = f"Install the packages of {os.path.relpath(path)}" + (
        f", with --env {env}?" if "env" in settings else "?"
    )
    if target.binding is None and not target.yes and target.events.confirm(question):
        target.settings.flags.update(settings)
        return True
    target.events.warning("{}. To take it, {}.".format(*describe(path)))
    return False
