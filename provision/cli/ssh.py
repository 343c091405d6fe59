import os
import sys

import click

from provision.cli.options import name_argument, with_context
from provision.cli.remote_command import WithRemoteCommand, as_shell_line, become, one_worker
from provision.context.context import Context
from provision.errors import BadInput
from provision.operations.checkout_notices import warn_of_other_checkout


@click.command("ssh", cls=WithRemoteCommand, epilog="Example: tpuvm ssh lab --worker 1 -L 6006")
@name_argument
@click.option("--worker", default="0", metavar="W", help="Which worker. Default: 0.")
@click.option("-L", "forwards", multiple=True, metavar="PORT[:HOST:PORT]", help="Forward a local port, as ssh does.")
@click.option("-N", "only_forward", is_flag=True, help="Only forward ports; open no shell.")
@click.option("-A", "agent", is_flag=True, help="Forward your SSH agent. Anyone with sudo there can use it meanwhile.")
@with_context()
def command(
    ctx: Context, worker: str, forwards: tuple[str, ...], only_forward: bool, agent: bool, words: list[str]
) -> None:
    """Open a shell on one worker, or run a command there with your terminal and standard input."""
    fleet, index, _ = one_worker(ctx, worker)
    if not only_forward:
        warn_of_other_checkout(ctx)
    options = ["-N"] if only_forward else ["-t"] if sys.stdin.isatty() and sys.stdout.isatty() else []
    for forward in forwards:
        options += ["-L", f"{forward}:localhost:{forward}" if forward.isdigit() else forward]
    if agent:
        if "SSH_AUTH_SOCK" not in os.environ:
            raise BadInput("-A needs an SSH agent, and none is running", hint='eval "$(ssh-agent)" && ssh-add')
        options += ["-A", "-o", "IdentityAgent=SSH_AUTH_SOCK"]
    if forwards or agent:  # On the shared connection they would outlive this command.
        options += ["-o", "ControlPath=none", "-o", "ExitOnForwardFailure=yes"]
    become(fleet.ssh(index, options, as_shell_line(words)), fleet.env)
