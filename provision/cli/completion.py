"""What the shell offers at Tab, from local files alone."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

Completer = Callable[[click.Context, click.Parameter, str], list[Any]]

# Click's script needs zsh's completion system, which a new ~/.zshrc has not started.
_START_ZSH_COMPLETION = "(( $+functions[compdef] )) || { autoload -Uz compinit && compinit -i; }"


def _from(choices: Callable[[], Iterable[str]]) -> Completer:
    return lambda context, parameter, start: [word for word in choices() if word.startswith(start.lower())]


def files(context: click.Context, parameter: click.Parameter, start: str) -> "list[CompletionItem]":
    return click.Path().shell_complete(context, parameter, start)


def folders(context: click.Context, parameter: click.Parameter, start: str) -> "list[CompletionItem]":
    return click.Path(file_okay=False).shell_complete(context, parameter, start)


@_from
def names() -> list[str]:
    from provision.state import bindings, home

    queues = [folder.name for folder in home.path("queues").glob("[a-z]*") if folder.is_dir()]
    return sorted({*bindings.all_names(), *queues})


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


backends = _from(lambda: ["tpu-api", "compute-engine"])

SETTINGS: dict[str, Completer] = {
    "type": types,
    "env": environments,
    "zones": zones,
    "backend": backends,
    "cross_region": _from(lambda: ["warn", "refuse", "allow"]),
    "host_keys": _from(lambda: ["auto", "required", "first-use"]),
    "resolution": _from(lambda: ["highest", "lowest-direct", "lowest"]),
    "requirements": files,
    "workdir": folders,
}


@click.command("completion", epilog='Example: eval "$(tpuvm completion bash)"')
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def command(context: click.Context, shell: str) -> None:
    """Print a script that completes commands, flags, types, environments, zones, slice names and files."""
    from click.shell_completion import BashComplete, FishComplete, ZshComplete

    completer = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}[shell]
    script = completer(context.find_root().command, {}, "tpuvm", "_TPUVM_COMPLETE").source()
    if shell == "zsh":
        # zsh looks for `#compdef` in the first line alone.
        script = script.replace("\n", f"\n{_START_ZSH_COMPLETION}\n", 1)
    click.echo(script)
