"""Tell of a file that lists the project's packages, where the settings name none."""

import os
import shlex
from pathlib import Path

from provision.context.context import Context
from provision.environments.sources import discovery
from provision.environments.suggestion import suggest
from provision.errors import BadInput
from provision.operations.lock import project_folder


def find(ctx: Context) -> Path | None:
    """`requirements: []` says that the user means to have none."""
    spec = ctx.spec
    if "requirements" in spec.model_fields_set or spec.image or not (ctx.settings.config or spec.workdir):
        return None
    folder = project_folder(ctx)
    try:
        return next(iter(discovery.find(folder)), None)
    except BadInput:
        return folder / "pyproject.toml"


def describe(path: Path) -> tuple[str, str]:
    """Say what is wrong, and how to use the file."""
    name = os.path.relpath(path)
    return (
        f"{name} lists packages, and is not used: workers get none of them",
        f"add --requirements {shlex.quote(name)}, or set `requirements` in tpuvm.yaml (to [] for none)",
    )


def warn(ctx: Context) -> None:
    if path := find(ctx):
        ctx.events.warning("{}. To take it, {}.".format(*describe(path)))


def offer(ctx: Context) -> bool:
    """Whether the user took the file, which then counts as given by flag. `--yes` never changes what is installed."""
    path = find(ctx)
    if path is None:
        return False
    settings = {"requirements": str(path)}
    if "env" not in ctx.spec.model_fields_set and (
        env := suggest(path.parent, path.name, ctx.spec.type).settings.get("env")
    ):
        settings["env"] = env
    question = f"Install the packages of {os.path.relpath(path)}" + (
        f", with --env {env}?" if "env" in settings else "?"
    )
    if ctx.binding is None and not ctx.yes and ctx.events.confirm(question):
        ctx.settings.flags.update(settings)
        return True
    ctx.events.warning("{}. To take it, {}.".format(*describe(path)))
    return False
