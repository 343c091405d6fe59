import shutil
import sys
import time

import click

from provision.cli.options import json_option, name_argument, with_context
from provision.cli.output.console import show, show_json
from provision.cli.output.pod_table import table
from provision.context.context import Context
from provision.execution.metrics import Monitor, as_data
from provision.ssh.fleet import Fleet
from provision.workers.connect import on_workers

_FIRST_READING_SECONDS = 300  # A worker installs tpu-info for its first reading.


@click.command("top", epilog="Example: tpuvm top lab")
@name_argument
@click.option("--once", is_flag=True, help="Print every worker once. This is the default with no terminal.")
@click.option("--interval", type=click.FloatRange(0.5), default=2.0, metavar="SECONDS", help="Default: 2.")
@json_option
@with_context()
def command(ctx: Context, once: bool, interval: float, as_json: bool) -> None:
    """Show each worker's chips, host and process, live. Ctrl-C ends it."""
    live = sys.stdout.isatty() and not (once or as_json)

    def sampled(fleet: Fleet) -> Monitor:
        (monitor := Monitor(fleet, interval)).sample(0 if live else _FIRST_READING_SECONDS)
        return monitor

    monitor = on_workers(ctx, sampled)[1]
    if as_json:
        show_json(as_data(monitor.readings))
    elif live:
        _show_live(ctx, monitor)
    else:
        show("\n".join(text for text, _ in table(ctx.title, monitor.readings)))


def _show_live(ctx: Context, monitor: Monitor) -> None:
    from rich.live import Live
    from rich.text import Text

    def view() -> Text:
        lines = table(ctx.title, monitor.readings, shutil.get_terminal_size().lines)
        return Text("\n", no_wrap=True, overflow="ellipsis").join(Text(text, style) for text, style in lines)

    monitor.start()
    try:
        with Live(get_renderable=view, screen=True, refresh_per_second=2):
            while True:
                time.sleep(3600)
    except KeyboardInterrupt:
        pass
