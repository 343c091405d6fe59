import click
import yaml

from provision.cli.known import chosen_routes
from provision.cli.options import json_option, names_argument, with_opener
from provision.cli.output.console import show, show_json
from provision.context.context import Opener
from provision.workers import inventory


@click.command("inventory", epilog="Example: tpuvm inventory > hosts.yml && ansible -i hosts.yml workers -m ping")
@names_argument
@json_option
@with_opener
def command(opener: Opener, names: tuple[str, ...], as_json: bool) -> None:
    """Print an Ansible inventory with a group for each slice: by default, all that you have brought up."""
    hosts = inventory.inventory(chosen_routes(opener, names))
    show_json(hosts) if as_json else show(yaml.safe_dump(hosts, sort_keys=False, width=1000).rstrip())
