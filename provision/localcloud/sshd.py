"""A worker's SSH endpoint: who gets in, and what they can reach."""

import asyncio
import contextlib
import functools
import ipaddress
import os
import socket
from collections.abc import AsyncIterator
from typing import Any

import asyncssh

from . import firewall, identity
from .machines import Machine
from .sessions import copy, run_session
from .world import Host, World

_SILENCE_SECONDS = 60


class _Server(asyncssh.SSHServer):
    def __init__(self, world: World, owner: Host, machine: Machine, source: str) -> None:
        self._world, self._owner, self._machine, self._source = world, owner, machine, source

    def public_key_auth_supported(self) -> bool:
        return True

    def validate_public_key(self, username: str, key: asyncssh.SSHKey) -> bool:
        offered = key.export_public_key().decode().split()[:2]
        keys = identity.authorized_keys(self._world, self._owner, username)
        keys += identity.home_keys(self._machine, username, self._source)
        return any(line.split()[:2] == offered for line in keys)

    def unix_connection_requested(self, dest_path: str) -> Any:
        return self._world.conditions.socket_forwarding

    def connection_requested(self, dest_host: str, dest_port: int, orig_host: str, orig_port: int) -> Any:
        host = "127.0.0.1" if dest_host == "localhost" else dest_host
        try:
            loopback = ipaddress.IPv4Address(host).is_loopback
        except ValueError:
            loopback = False
        return loopback and functools.partial(self._forward, host, dest_port)

    async def _forward(
        self, host: str, port: int, reader: asyncssh.SSHReader[bytes], writer: asyncssh.SSHWriter[bytes]
    ) -> None:
        with contextlib.suppress(OSError), contextlib.closing(writer):
            far_reader, far_writer = await asyncio.open_connection(
                host, port, local_addr=(self._machine.internal_ip, 0)
            )
            with contextlib.closing(far_writer):
                sending = asyncio.ensure_future(copy(reader, far_writer, then_eof=True))
                await copy(far_reader, writer)
                sending.cancel()


class _Files(asyncssh.SFTPServer):
    def __init__(self, machine: Machine, channel: asyncssh.SSHServerChannel[bytes]) -> None:
        super().__init__(channel)
        self._home = bytes(machine.home(channel.get_extra_info("username")))

    def exit(self) -> None:
        self.channel.exit(0)  # scp fails without an exit status, which sftp-server would give.

    def map_path(self, path: bytes) -> bytes:
        return os.path.join(self._home, path)


@contextlib.asynccontextmanager
async def listen(world: World, owner: Host, machine: Machine) -> AsyncIterator[None]:
    """Serve SSH on the worker's addresses. On leaving, every connection drops, as when a machine dies."""
    tasks: set[asyncio.Task[None]] = set()

    async def serve(client: socket.socket) -> None:
        with contextlib.suppress(OSError, asyncssh.Error):
            source = client.getpeername()[0]
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if not firewall.admits(world, owner, source, client.getsockname()[0]):
                with client:
                    await asyncio.sleep(_SILENCE_SECONDS)  # A firewall drops packets and does not refuse them.
                return
            connection = await asyncssh.run_server(
                client,
                server_factory=lambda: _Server(world, owner, machine, source),
                server_host_keys=[machine.host_key],
                process_factory=functools.partial(run_session, machine),
                sftp_factory=functools.partial(_Files, machine),
                encoding=None,
                line_editor=False,
                agent_forwarding=True,
                gss_host=None,
                config=None,
            )
            machine.logins += 1
            machine.connections.add(connection)
            try:
                await connection.wait_closed()
            finally:
                machine.connections.discard(connection)
                connection.abort()

    async def accept(listener: socket.socket) -> None:
        with listener:
            while True:
                client, _ = await asyncio.get_running_loop().sock_accept(listener)
                task = asyncio.create_task(serve(client))
                tasks.add(task)
                task.add_done_callback(tasks.discard)

    for address in filter(None, (machine.internal_ip, machine.external_ip)):
        listener = socket.create_server((address, machine.ssh_port), backlog=128)
        listener.setblocking(False)
        tasks.add(asyncio.create_task(accept(listener)))
    try:
        yield
    finally:
        running = list(tasks)
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)
