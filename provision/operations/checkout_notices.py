"""Warn when workers have the code of another checkout, and when files fetched from them would be synced back."""

import os
import shlex
from pathlib import Path

from provision.context.target import Target
from provision.errors import BadInput
from provision.filesync import checkouts
from provision.filesync.listing import list_files
from provision.spec.locate import git_root
from provision.text import count


def synced_folders(target: Target) -> list[Path]:
    if target.binding is None:
        return []
    # The first release recorded only the binding's workdir.
    folders = checkouts.synced(target.name) or filter(None, [target.binding.workdir])
    return [Path(os.path.realpath(folder)) for folder in folders]


def _current_project(target: Target, synced: Path) -> Path | None:
    """What the user would call this checkout. There is none in a folder that belongs to no project."""
    here = Path.cwd()
    root = checkouts.enclosing(here, synced)
    if target.settings.config and target.settings.config.path.resolve().is_relative_to(root or here):
        folder = target.settings.config.path.resolve().parent
        if folder == synced or not (root or folder == here):
            return synced
        try:
            workdir = target.settings.config.values.get("workdir")
        except BadInput:  # a half-edited config does not stop a command that needs nothing from it
            workdir = None
        if isinstance(workdir, str):
            return Path(os.path.realpath(folder / os.path.expanduser(workdir)))
        return root or folder
    return root


def warn_of_other_checkout(target: Target) -> None:
    """For commands that run or read what is in the synced folder. It asks nothing of the workers."""
    for synced in synced_folders(target):
        project = _current_project(target, synced)
        if project is None or project in (synced, git_root(synced)):
            continue
        command = ["tpuvm", "sync", target.name]
        if target.settings.config and not target.settings.config.path.resolve().is_relative_to(project):
            command += ["--workdir", str(project)]
        target.events.warning(
            f"The code on {target.title} is from another checkout, {synced}, and not from {project}. "
            f"`{shlex.join(command)}` sends this one."
        )


def confirm_other_project(target: Target, workdir: Path | None) -> None:
    """Ask before an unrelated repository is uploaded only because the command was typed in it."""
    chosen_by_user = target.settings.config or target.yes or "workdir" in target.settings.flags
    if workdir is None or chosen_by_user or not target.events.can_confirm():
        return
    earlier = [folder for folder in synced_folders(target) if folder.is_dir()]
    if not earlier or workdir.resolve() in earlier or checkouts.share_history(workdir, earlier[-1]):
        return
    if not target.events.confirm(f"{target.title} was last synced from {earlier[-1]}. Upload {workdir} in its place?"):
        raise BadInput(f"{workdir} was not synced", hint=f"type the command in {earlier[-1]}")


def warn_if_synced(target: Target, local: Path, folders: list[Path]) -> None:
    """The `folders`, which lie in `local`, have just been filled from workers."""
    roots = synced_folders(target)
    if roots and (project := _current_project(target, roots[-1])):
        roots = [*roots, project]
    for root in dict.fromkeys(roots):
        inside = [folder.resolve().relative_to(root) for folder in folders if folder.resolve().is_relative_to(root)]
        if not inside:
            continue
        prefixes = tuple("" if folder == Path() else f"{folder}/" for folder in inside)
        sizes = [
            status.st_size for name, status in list_files(root, set()).statuses.items() if name.startswith(prefixes)
        ]
        if sizes:
            top = local.resolve().relative_to(root) if root in local.resolve().parents else "worker-*"
            target.events.warning(
                f"{root / top} is inside the synced folder and not ignored, so the next sync would upload "
                f"{count(len(sizes), 'file')} ({sum(sizes) / 1e6:,.1f} MB) from it. "
                f"Add /{top}/ to .gitignore or .tpuvmignore, or move it out."
            )
            return
