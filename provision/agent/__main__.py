"""Read one request from standard input, and answer it in frames."""

import importlib
import json
import sys

from .wire import ERROR, RESULT, Channel, Failure


def main() -> None:
    channel = Channel(sys.stdin.buffer, sys.stdout.buffer)
    request = json.loads(sys.stdin.buffer.readline())
    module, _, function = request["verb"].partition(".")
    handler = getattr(importlib.import_module(f".{module}", __package__), function)
    try:
        channel.send_json(RESULT, handler(channel, **request["arguments"]))
    except BrokenPipeError:
        pass  # the laptop has gone
    except (Failure, OSError) as error:
        channel.send_json(ERROR, str(error))


if __name__ == "__main__":
    main()
