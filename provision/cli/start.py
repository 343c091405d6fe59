import click

from provision.cli.options import json_option, name_argument, shared_option, with_target, yes_option
from provision.cli.printing import show, show_json
from provision.lifecycle import billing, power, status
from provision.lifecycle.target import Target


@click.command("start", epilog="Example: tpuvm start lab")
@name_argument
@shared_option
@yes_option
@json_option
@with_target()
def command(target: Target, shared: bool, as_json: bool) -> None:
    """Start a stopped slice, and wait for SSH."""
    group = power.start(target, shared)
    if as_json:
        show_json(status.summary(group, target.local))
    else:
        show(f"{billing.standing(target, group)}.")
