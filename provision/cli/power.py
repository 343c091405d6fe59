"""What `stop` and `start` share."""

from collections.abc import Callable

import click

from provision.cli.options import json_option, name_argument, shared_option, with_target, yes_option
from provision.cli.output.console import show, show_json
from provision.cloud.group import Group
from provision.context.target import Target
from provision.operations import status
from provision.slices import cost


def power_command(act: Callable[[Target, bool], Group], help: str) -> click.Command:
    @click.command(act.__name__, help=help, epilog=f"Example: tpuvm {act.__name__} lab")
    @name_argument
    @shared_option
    @yes_option
    @json_option
    @with_target()
    def command(target: Target, shared: bool, as_json: bool) -> None:
        group = act(target, shared)
        show_json(status.summary(group, target.local)) if as_json else show(
            f"{cost.describe_billing(target.ref, group)}."
        )

    return command
