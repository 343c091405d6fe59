import click

from provision.cli.known import chosen_routes
from provision.cli.options import json_option, names_argument, with_opener, yes_option
from provision.cli.output.console import show, show_json
from provision.context.context import Opener
from provision.ssh import routes
from provision.workers import inventory
from provision.workers.ssh_config import include_line, install_include


@click.command("ssh-config", epilog="Example: tpuvm ssh-config --install && ssh lab.0")
@names_argument
@click.option("--install", is_flag=True, help="Add the one Include line to the top of ~/.ssh/config.")
@yes_option
@json_option
@with_opener
def command(opener: Opener, names: tuple[str, ...], install: bool, as_json: bool) -> None:
    """Print an SSH config that gives ssh, rsync and editors the aliases NAME.0, NAME.1 and so on.

    They stay right when `up` makes the slice anew.
    """
    slices = chosen_routes(opener, names) if names else inventory.known_routes()
    routes.prepare_sockets()
    aliases = [routes.alias(name, index) for name, route in slices.items() for index in range(len(route.hosts))]
    path, added = install_include() if install else (None, False)
    if as_json:
        show_json({"include": include_line(), "aliases": aliases, "added": added})
    elif install:
        show(f"{'Added the line to' if added else 'The line is already in'} {path}. Try: ssh {[*aliases, 'NAME.0'][0]}")
    else:
        show(f"# `tpuvm ssh-config --install` adds this line to ~/.ssh/config.\n{include_line()}")
        if aliases:
            show(
                "\n".join(
                    ["\n# It holds the settings of these, and of slices to come.", *map("Host {}".format, aliases)]
                )
            )
