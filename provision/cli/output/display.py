"""Choose how progress is drawn: live on a terminal, and as plain lines anywhere else."""

import os
import sys

from provision.cli.output.progress import Progress


def for_stderr(verbose: bool) -> Progress:
    if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
        from provision.cli.output.live import LiveProgress

        return LiveProgress(verbose)
    return Progress(verbose)
