"""Print a failure: what happened, what is left, and what to type next. Traces go to a file."""

import contextlib
import traceback

from provision.cli.output.console import say
from provision.errors import TpuvmError
from provision.state import home


def report(error: Exception) -> int:
    if isinstance(error, TpuvmError):
        say(error.message, "Error:", "red")
        if error.left:
            say(f"{error.left}.", "Now:", "yellow")
        if error.hint:
            say(error.hint, "Next:", "cyan")
        return error.exit_code
    if isinstance(error, OSError):
        say(f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}", "Error:", "red")
        say("check the path, its permissions and the free disk space, and try again", "Next:", "cyan")
        return 1
    say(f"tpuvm has a bug: {type(error).__name__}: {error}", "Error:", "red")
    with contextlib.suppress(OSError):
        log = home.folder() / "crash.log"
        home.write_atomically(log, "".join(traceback.format_exception(error)))
        say(f"please report it with {log}. `tpuvm ls` shows what exists and is billed", "Next:", "cyan")
    return 1
