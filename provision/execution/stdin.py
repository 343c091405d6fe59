"""Give this process's standard input to a command on every worker."""

import fcntl
import os
import select
import stat
import struct
import termios
import threading
from collections.abc import Iterable

from provision.agent import wire
from provision.polling import Wait
from provision.ssh.session import Session

_CHUNK_BYTES = 1 << 16


def has_waiting_input(descriptor: int) -> bool:
    """Whether a pipe or a file has bytes to read. It reads none, since they may be meant for a shell's loop."""
    try:
        status = os.fstat(descriptor)
        if stat.S_ISREG(status.st_mode):
            return os.lseek(descriptor, 0, os.SEEK_CUR) < status.st_size
        if stat.S_ISFIFO(status.st_mode) or stat.S_ISSOCK(status.st_mode):
            (size,) = struct.unpack("i", fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)))
            return bool(size)
    except OSError:
        pass  # It is closed.
    return False


def copy_input(descriptor: int, sessions: Iterable[Session], stopped: threading.Event) -> None:
    """Copy the input until it ends or `stopped` is set.

    The slowest worker sets the pace, so nothing piles up in memory.
    """
    while not stopped.is_set():
        if not select.select([descriptor], [], [], 0.2)[0]:
            continue
        chunk = os.read(descriptor, _CHUNK_BYTES)
        for session in sessions:
            with Wait("to read the input", session.index):
                session.send([wire.HEADER.pack(wire.DATA, len(chunk)) + chunk])
        if not chunk:
            return
