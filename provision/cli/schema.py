import click

from provision.cli.output.console import show_json


@click.command("schema", epilog="Example: tpuvm schema > tpuvm.schema.json")
def command() -> None:
    """Print the JSON Schema of tpuvm.yaml, for editors."""
    from provision.spec.schema import json_schema

    show_json(json_schema())
