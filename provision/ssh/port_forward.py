"""Forward a port of this machine's loopback to one of a worker's."""

import contextlib
import socket
from collections.abc import Iterator

from provision.errors import BadInput
from provision.polling import Wait
from provision.ssh.fleet import Fleet
from provision.ssh.transport import CommandConnection

_READY = b"tpuvm-tunnel-ready\n"
# ssh runs this only once it listens. It ends with our pipe, so ssh does not outlive a tpuvm that is killed, and
# TPUVM_BARE keeps it from counting as an open shell.
_HOLD = "TPUVM_BARE=1 exec sh -c 'echo tpuvm-tunnel-ready; exec cat'"


def choose_local_port(asked: int | None, usual: int) -> int:
    """The port that was asked for, else the usual one, else any that is free."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", asked or usual))
        except OSError as error:
            if asked:
                hint = "give another --port, or none to get a free one"
                raise BadInput(f"cannot listen on port {asked} here: {error.strerror}", hint=hint) from None
            probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@contextlib.contextmanager
def forwarded(fleet: Fleet, index: int, here: int, there: int) -> Iterator[CommandConnection]:
    """The connection's reader ends when the tunnel does."""
    # On the shared connection the forward would outlive this command.
    options = ["-T", "-o", "ControlPath=none", "-o", "ExitOnForwardFailure=yes"]
    options += ["-L", f"127.0.0.1:{here}:localhost:{there}"]
    with contextlib.closing(CommandConnection(fleet.ssh(index, options, _HOLD), fleet.env)) as connection:
        with Wait("to open the tunnel", index):
            is_open = any(line.endswith(_READY) for line in connection.reader)
        if not is_open:
            raise connection.why_ended(index)
        yield connection
