"""Carry one of the guest's connections to a loopback port. QEMU runs this with the connection as standard input.

Usage: relay.py PORT [PREFIX], where PREFIX goes before the path of the HTTP request.
"""

import contextlib
import socket
import sys
import threading


def copy(source, sink):
    with contextlib.suppress(OSError):
        while chunk := source.read1(1 << 16):
            sink.sendall(chunk)
        sink.shutdown(socket.SHUT_WR)


def relay(port, prefix=""):
    guest = socket.socket(fileno=0)
    server = socket.create_connection(("127.0.0.1", int(port)))
    requests = guest.makefile("rb")
    server.sendall(requests.readline().replace(b" /", f" {prefix}/".encode(), 1))
    threading.Thread(target=copy, args=(server.makefile("rb"), guest), daemon=True).start()
    copy(requests, server)


if __name__ == "__main__":
    relay(*sys.argv[1:])
