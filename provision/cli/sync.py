import dataclasses

import click

from provision.cli.options import json_option, name_argument, setting, with_target, yes_option
from provision.cli.printing import show, show_json
from provision.events import count, name_workers
from provision.lifecycle.target import Target


@click.command("sync", epilog="Example: tpuvm sync lab")
@name_argument
@setting("--workdir", metavar="FOLDER", help="The folder to sync.")
@yes_option
@json_option
@with_target()
def command(target: Target, as_json: bool, yes: bool) -> None:
    """Send the working tree and the secrets to every worker.

    Uncommitted edits go too, and ignored files do not.
    """
    from provision.lifecycle.working import sync

    synced = sync(target)
    if synced.folder is None:
        target.events.warning("No code was synced: this is no git repository. Give --workdir, or set `workdir`.")
    if as_json:
        return show_json({**dataclasses.asdict(synced), "changes": synced.changes()})
    if synced.code:
        moved = f"{count(synced.sent, 'file')} sent, {synced.deleted} deleted"
        show(f"Synced ~/{synced.folder} on {name_workers(synced.code)} of {target.title}: {moved}.")
    if synced.secrets:
        show(f"Synced secrets on {name_workers(synced.secrets)} of {target.title}.")
    if not synced.changes():
        show(f"{target.title} is up to date.")
