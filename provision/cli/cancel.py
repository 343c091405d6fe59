import click

from provision.cli.options import json_option, name_and_job, with_target, yes_option
from provision.cli.printing import show, show_json
from provision.lifecycle import detaching
from provision.lifecycle.target import Target


@click.command("cancel", epilog="Example: tpuvm cancel lab")
@name_and_job
@click.option("--all", "everything", is_flag=True, help="Every job of yours that is running.")
@yes_option
@json_option
@with_target()
def command(target: Target, job_id: str | None, everything: bool, as_json: bool) -> None:
    """End a detached job's whole process tree on every worker. It is not recovered, and its --then is not done."""
    ended = detaching.cancel(target, job_id, everything)
    if as_json:
        return show_json({"cancelled": ended})
    show(f"Cancelled {', '.join(ended)}. {target.title} is left as it is." if ended else "There is nothing to cancel.")
