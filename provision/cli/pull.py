import dataclasses
from pathlib import Path

import click

from provision.cli.options import json_option, leading_name, with_context
from provision.cli.output.console import show, show_json
from provision.context.context import Context
from provision.operations.pull import pull
from provision.text import count, format_workers


@click.command("pull", epilog="Example: tpuvm pull lab 'runs/*.json' results")
@leading_name("REMOTE LOCAL")
@click.option("--worker", default="all", metavar="W", help="From which workers. Default: all.")
@json_option
@with_context()
def command(ctx: Context, words: tuple[str, str], worker: str, as_json: bool) -> None:
    """Copy a file, a folder or a pattern from each worker into LOCAL/worker-N.

    REMOTE starts in the synced folder, unless it starts with / or ~.
    """
    remote, local = words[0], Path(words[1])
    pulled = pull(ctx, worker, remote, local)
    if as_json:
        return show_json(list(map(dataclasses.asdict, pulled)))
    amount = f"{count(sum(one.files for one in pulled), 'file')} ({sum(one.bytes for one in pulled) / 1e6:,.1f} MB)"
    where = pulled[0].folder if len(pulled) == 1 else local / "worker-N"
    show(f"Pulled {amount} from {format_workers(one.worker for one in pulled)} into {where}.")
