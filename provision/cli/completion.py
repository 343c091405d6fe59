"""What the shell offers at Tab, from local files alone."""

from collections.abc import Callable, Iterable

import click

Completer = Callable[[click.Context, click.Parameter, str], list[str]]


def _from(choices: Callable[[], Iterable[str]]) -> Completer:
    return lambda context, parameter, start: [word for word in choices() if word.startswith(start.lower())]


@_from
def names() -> list[str]:
    from provision.state import bindings

    return bindings.all_names()


@_from
def types() -> list[str]:
    from provision.catalog.accelerators import all_types

    spellings = [(f"{one.chip.name}-{one.size}", one.name) for one in all_types().values() if one.size.bit_count() == 1]
    return list(dict.fromkeys(name for both in spellings for name in both))


@_from
def environments() -> list[str]:
    from provision.catalog.environments import all_names

    return all_names()


@_from
def zones() -> list[str]:
    from provision.catalog.zones import known_zones

    return known_zones()


SETTINGS = {"type": types, "env": environments, "zones": zones}


@click.command("completion", epilog='Example: eval "$(tpuvm completion bash)"')
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def command(context: click.Context, shell: str) -> None:
    """Print a script that completes commands, flags, types, environments, zones and slice names."""
    from click.shell_completion import shell_complete

    shell_complete(context.find_root().command, {}, "tpuvm", "_TPUVM_COMPLETE", f"{shell}_source")
