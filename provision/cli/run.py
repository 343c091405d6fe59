import click

from provision.cli.options import json_option, name_argument, with_target, yes_option
from provision.cli.printing import say, show_json
from provision.cli.remote_command import WithRemoteCommand, become, in_workdir, one_worker, parse_variables
from provision.cli.streaming import Streamer
from provision.errors import BadInput, Interrupted
from provision.events import name_workers
from provision.jobs.attached import Job, Outcome, command_argv
from provision.jobs.capture import Capture
from provision.lifecycle import working
from provision.lifecycle.target import Target
from provision.spec.names import parse_workers


@click.command("run", cls=WithRemoteCommand, epilog="Example: tpuvm run lab -- python train.py --steps 100")
@name_argument
@click.option("--worker", metavar="W", help="Where to run: 0, 1,4, 1-3 or all. Default: all.")
@click.option("--show", "shown", default="all", metavar="W", help="Whose output to show. Default: all.")
@click.option("--var", "pairs", multiple=True, metavar="K=V", help="A variable for this command.")
@click.option("--keep-going", is_flag=True, help="A failure on one worker does not end the others.")
@click.option("--sync", "sync_first", is_flag=True, help="Sync first.")
@click.option("-t", "terminal", is_flag=True, help="Give it a terminal, on one worker.")
@yes_option
@json_option
@with_target()
def command(
    target: Target, words: list[str], worker: str | None, shown: str, pairs: tuple[str, ...], keep_going: bool,
    sync_first: bool, terminal: bool, as_json: bool,
) -> int:  # fmt: skip
    """Run a command on all workers, in the synced folder, with the environment active.

    One word is a shell line; several are an argument list. The exit code is that of the first worker to fail.
    """
    if not words:
        raise BadInput("there is no command to run", hint="it goes after `--`: tpuvm run NAME -- python train.py")
    variables = parse_variables(pairs)
    if sync_first:
        from provision.lifecycle.supplying import sync

        sync(target)
    if terminal:
        fleet, index, client = one_worker(target, worker or "0")
        working.warn_if_partial(target, fleet, [index])
        folder = fleet.call(index, "state.observe")["workdir"]
        become(fleet.ssh(index, ["-tt"], in_workdir(words, {**client, **variables}, folder)))
    fleet, launch = working.launch(target, Job(command_argv(words), variables, keep_going=keep_going), worker)
    visible, capture = parse_workers(shown, len(fleet.indexes)), Capture()
    try:
        outcome = launch.follow(capture if as_json else Streamer(visible, max(launch.indexes)))
    except KeyboardInterrupt:
        raise Interrupted(
            "interrupted; the command was ended on every worker", left=f"{target.title} is still up"
        ) from None
    if as_json:
        show_json(
            [
                {
                    "worker": index, "exit_code": code, "stdout": capture.text(index, "stdout"),
                    "stderr": capture.text(index, "stderr"), "truncated": index in capture.truncated,
                }
                for index, code in sorted(outcome.exit_codes.items())
            ]
        )  # fmt: skip
    _explain(target, outcome)
    return outcome.exit_code


def _explain(target: Target, outcome: Outcome) -> None:
    if (first := outcome.first_failure) is None:
        return
    if first in outcome.lost:
        what = f"the connection to worker {first} dropped; the command was not run again"
    else:
        what = f"worker {first} failed first, with exit code {outcome.exit_code}"
    say(what + (f", so {name_workers(outcome.ended)} had to end" if outcome.ended else ""), "Error:", "red")
    if outcome.unconfirmed:
        say(working.fate(target, outcome.unconfirmed), "Now:", "yellow")
