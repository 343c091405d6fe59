import sys
from pathlib import Path

import click

from provision.cli import completion
from provision.cli.printing import say, show
from provision.spec.from_gcloud import Conversion, convert
from provision.spec.starter import write_starter


@click.command("init", epilog="Example: tpuvm init --from-gcloud - < create_tpu.sh")
@click.argument("name", required=False)
@click.option("--from-gcloud", "line", metavar="'LINE'", help="Start from a gcloud create line, or with - from stdin.")
@click.option("--type", "--accelerator-type", metavar="TYPE", shell_complete=completion.types, help="Accelerator type.")
@click.option("--env", metavar="ENV", shell_complete=completion.environments, help="Environment.")
@click.option("--project", metavar="ID", help="Google Cloud project.")
@click.option("--zone", metavar="ZONES", help="Zones, between commas.")
@click.option("-c", "--config", type=Path, default="tpuvm.yaml", help="The file to write.")
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
def command(line: str | None, config: Path, force: bool, **given: str | None) -> None:
    """Write a commented tpuvm.yaml."""
    conversion = convert(sys.stdin.read() if line == "-" else line) if line else Conversion()
    write_starter(config, {**conversion.settings, **{key: value for key, value in given.items() if value}}, force)
    for dropped in conversion.dropped:
        say(dropped, "Not carried over:", "yellow")
    show(f"Wrote {config}. `tpuvm up --dry-run` shows what it would make.")
