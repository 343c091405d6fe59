"""The flags that choose a controller, and the way to run a verb on one that is in the cloud."""

import functools
from typing import Any

import click

from provision.cli.options import Command, duration
from provision.context.context import Context

_OF_THIS_MACHINE = ("local", "config", "verbose", "yes")


def controller_options(command: Command) -> Command:
    place = click.option(
        "--controller",
        type=click.Choice(["here", "cloud"], False),
        help="What looks after the work: this machine (the default), or a small VM, so that this one can be off.",
    )
    lifetime = click.option(
        "--controller-lifetime",
        callback=duration,
        metavar="TIME",
        help="Google deletes that VM after this long, done or not. Default: 7d.",
    )
    return place(lifetime(command))


def _as_typed(arguments: dict[str, Any]) -> list[str]:
    """The current command's own flags and its JOB."""
    words = []
    for parameter in click.get_current_context().command.params:
        value = arguments.get(str(parameter.name))
        if isinstance(parameter, click.Option) and value and parameter.name not in _OF_THIS_MACHINE:
            flag = parameter.opts[-1]
            words.append(flag if parameter.is_flag else f"{flag}={value}")
    return [*words, "--", arguments["job_id"]] if arguments.get("job_id") else words


def on_recovering_controller(command: Command) -> Command:
    """If a controller in the cloud is recovering the slice's job, the verb runs there. It goes below `with_context`."""

    @functools.wraps(command)
    def wrapper(ctx: Context, **arguments: Any) -> Any:
        from provision.controller import recoveries

        code = recoveries.forward(ctx, str(click.get_current_context().command.name), _as_typed(arguments))
        return command(ctx, **arguments) if code is None else code

    return wrapper
