import click

from provision.agent.protocol.worker import GetRayFacts
from provision.cli.options import json_option, shared_option, with_contexts, yes_option
from provision.cli.output.console import show, show_json, show_text
from provision.cli.remote_command import become, one_worker
from provision.context.context import Context
from provision.errors import BadInput
from provision.ray import cluster
from provision.text import count


@click.group("ray", epilog="Example: tpuvm ray up east west; tpuvm run east --worker 0 -- python sweep.py")
def command() -> None:
    """One Ray cluster over all workers of one or more slices."""


def _last_names() -> list[str]:
    return found.names if (found := cluster.last()) else []


@command.command(epilog="Example: tpuvm ray up east west")
@shared_option
@yes_option
@json_option
@with_contexts()
def up(contexts: list[Context], shared: bool, as_json: bool) -> None:
    """Start it, with its head on worker 0 of the first slice. The environment has to hold ray[default]."""
    started = cluster.up(contexts, shared)
    if as_json:
        return show_json(vars(started))
    show_text(f"Ray runs on {count(started.nodes, 'worker')} of {', '.join(started.names)}, at {started.address}.")
    show(f"  tpuvm run {started.names[0]} --worker 0 -- python sweep.py    # ray.init() finds it")
    if started.dashboard_port:
        show("  tpuvm ray dashboard")
    show("  tpuvm ray down")


@command.command(epilog="Example: tpuvm ray down")
@yes_option
@json_option
@with_contexts(_last_names)
def down(contexts: list[Context], as_json: bool) -> None:
    """End Ray on these slices, by default those of the last `ray up`, and remove its firewall rules."""
    stopped = cluster.down(contexts)
    if as_json:
        return show_json({"stopped": stopped})
    show_text(f"Ray has ended on {', '.join(stopped)}. The slices are still up." if stopped else "Ray was not running.")


@command.command(epilog="Example: tpuvm ray dashboard --port 8000")
@click.option("--port", type=click.IntRange(1, 65535), default=8265, metavar="PORT", help="The port here (8265).")
@with_contexts(_last_names)
def dashboard(contexts: list[Context], port: int) -> None:
    """Hold an SSH tunnel to the dashboard open, until Ctrl-C. It listens nowhere else."""
    fleet, head, _ = one_worker(contexts[0], "0")
    if not (there := fleet.call(head, GetRayFacts())["dashboard_port"]):
        raise BadInput(
            f"{contexts[0].title} has no Ray dashboard, which comes only with ray[default]",
            hint=f"add ray[default] to `requirements`, and run `tpuvm up {contexts[0].name}` and `tpuvm ray up`",
        )
    show_text(f"The dashboard is at http://localhost:{port} until you press Ctrl-C.")
    show_text(f"If it asks for a token: tpuvm ssh {contexts[0].name} -- cat .tpuvm/ray-token")
    options = ["-N", "-L", f"{port}:127.0.0.1:{there}", "-o", "ControlPath=none", "-o", "ExitOnForwardFailure=yes"]
    become(fleet.ssh(head, options), fleet.env)
