"""`python -m provision.scheduler FOLDER` is the controller of the queue in that folder."""

import argparse
import sys
from pathlib import Path

from provision.cloud.config import CloudConfig
from provision.errors import TpuvmError
from provision.scheduler import controller
from provision.scheduler.contexts import LogEvents
from provision.scheduler.folder import QueueFolder


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m provision.scheduler", description="Run a queue to its end.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--local", action="store_true", help="the environment points at the local cloud")
    parser.add_argument("--ends-at", type=float, metavar="EPOCH", help="withdraw waiting requests before this time")
    arguments = parser.parse_args()
    folder = QueueFolder(arguments.folder.absolute())
    try:
        controller.run(folder, CloudConfig.from_environment(local=arguments.local), LogEvents(), arguments.ends_at)
    except TpuvmError as error:
        sys.exit(error.message)


if __name__ == "__main__":
    main()
