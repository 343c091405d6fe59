import sys
from pathlib import Path

import click

from provision.cli import completion
from provision.cli.output.console import say, show
from provision.environments.suggestion import suggest
from provision.spec.from_gcloud import Conversion, convert
from provision.spec.starter import write_starter


@click.command("init", epilog="Example: tpuvm init --from-gcloud - < create_tpu.sh")
@click.argument("name", required=False)
@click.option("--from-gcloud", "line", metavar="'LINE'", help="Start from a gcloud create line, or with - from stdin.")
@click.option("--type", "--accelerator-type", metavar="TYPE", shell_complete=completion.types, help="Accelerator type.")
@click.option("--env", metavar="ENV", shell_complete=completion.environments, help="Environment.")
@click.option("--requirements", metavar="FILE", help="The file that lists your packages. Default: the best one found.")
@click.option("--python", metavar="VERSION", help="The workers' Python.")
@click.option("--project", metavar="ID", help="Google Cloud project.")
@click.option("--zone", metavar="ZONES", help="Zones, between commas.")
@click.option("-c", "--config", type=Path, default="tpuvm.yaml", help="The file to write.")
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
def command(line: str | None, config: Path, force: bool, **given: str | None) -> None:
    """Write a commented tpuvm.yaml."""
    conversion = convert(sys.stdin.read() if line == "-" else line) if line else Conversion()
    settings = {**conversion.settings, **{key: value for key, value in given.items() if value}}
    suggestion = suggest(config.absolute().parent, settings.get("requirements"))
    chosen = {key: value for key, value in suggestion.settings.items() if key not in settings}
    write_starter(config, {**settings, **chosen}, force)
    for dropped in conversion.dropped:
        say(dropped, "Not carried over:", "yellow")
    show(f"Wrote {config}" + (", with these taken from the project:" if chosen else "."))
    for key, value in chosen.items():
        show(f"  {key}: {', '.join(value) if isinstance(value, list) else value}")
    for remark in suggestion.remarks:
        show(remark)
    show("`tpuvm lock` resolves the packages, and `tpuvm up --dry-run` shows what it would make.")
