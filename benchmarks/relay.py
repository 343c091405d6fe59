"""A relay in front of the local cloud's SSH servers that delays the laptop's link and counts its round trips.

Set TPUVM_SSH_PORT to its port before `up`. Workers reach one another on their internal addresses, with no delay.
"""

import asyncio
import contextlib
import ipaddress
import socket
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from provision.localcloud.world import EXTERNAL_RANGE, INTERNAL_RANGE


@dataclass(eq=False)
class Link:
    """One connection from the laptop to a worker."""

    address: str
    depth: int = 0  # What the worker sends may depend on this many round trips.
    drops_requests: bool = False
    drops_replies: bool = False
    writers: list[asyncio.StreamWriter] = field(default_factory=list)


class Relay:
    """Round trips are counted by cause, as with a Lamport clock.

    What the laptop sends is one deeper than the deepest reply that it has had, and a reply is as deep as the deepest
    message that its worker has had. So the count is never too low. It can be too high if a worker takes longer than
    the delay to answer, since a message that nobody waits for may then come in between.
    """

    def __init__(self, ssh_port: int) -> None:
        self.delay = 0.0  # This is the time of a round trip, in seconds.
        self.links: set[Link] = set()
        self._ssh_port = ssh_port
        self._depth = 0
        self._in_flight = 0
        self._last_delivery = 0.0
        self._loop = asyncio.new_event_loop()
        self._listener = socket.socket()
        # Workers' addresses are not known yet, so this takes every address of the loopback device and no other.
        self._listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
        self._listener.bind(("", 0))
        self.port: int = self._listener.getsockname()[1]

    @contextlib.contextmanager
    def running(self) -> Iterator["Relay"]:
        server = self._loop.run_until_complete(asyncio.start_server(self._serve, sock=self._listener, backlog=512))
        thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        thread.start()
        try:
            yield self
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            thread.join()
            server.close()
            self._loop.run_until_complete(self._cancel_tasks())
            self._loop.close()

    async def _cancel_tasks(self) -> None:
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def round_trips(self, work: Callable[[], object]) -> int:
        """How many round trips, one after another, the work waited for."""
        while self._in_flight or time.monotonic() < self._last_delivery + 0.1:
            time.sleep(0.02)
        before = self._depth = max([self._depth, *(link.depth for link in list(self.links))])
        work()
        return self._depth - before

    def cut(self, link: Link) -> None:
        for writer in link.writers:
            self._loop.call_soon_threadsafe(writer.transport.abort)

    async def _serve(self, near_reader: asyncio.StreamReader, near: asyncio.StreamWriter) -> None:
        source, address = near.get_extra_info("peername")[0], near.get_extra_info("sockname")[0]
        link = Link(address)
        is_laptop = ipaddress.ip_address(address) in EXTERNAL_RANGE
        with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.ExitStack() as stack:
            stack.callback(near.close)
            if is_laptop:
                self.links.add(link)
                stack.callback(self.links.discard, link)
                await self._shake_hands(link)
            elif ipaddress.ip_address(address) not in INTERNAL_RANGE:
                return
            far_reader, far = await asyncio.open_connection(address, self._ssh_port, local_addr=(source, 0))
            stack.callback(far.close)
            link.writers = [near, far]
            if is_laptop:
                await asyncio.gather(
                    self._carry(near_reader, far, link, to_worker=True),
                    self._carry(far_reader, near, link, to_worker=False),
                )
            else:
                await asyncio.gather(_copy(near_reader, far), _copy(far_reader, near))

    async def _shake_hands(self, link: Link) -> None:
        """TCP's handshake, which loopback has done at once, takes a round trip on a real link."""
        link.depth = self._depth + 1
        await asyncio.sleep(self.delay)
        self._depth = max(self._depth, link.depth)

    async def _carry(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, link: Link, *, to_worker: bool
    ) -> None:
        on_the_way: asyncio.Queue[tuple[float, int, bytes]] = asyncio.Queue()

        async def deliver() -> None:
            while True:
                due, depth, chunk = await on_the_way.get()
                await asyncio.sleep(due - time.monotonic())
                self._in_flight -= 1
                self._last_delivery = time.monotonic()
                if link.drops_requests if to_worker else link.drops_replies:
                    if chunk:
                        continue
                    return
                if not chunk:
                    writer.close()
                    return
                if to_worker:
                    link.depth = max(link.depth, depth)
                else:
                    self._depth = max(self._depth, depth)
                if not writer.is_closing():
                    writer.write(chunk)

        delivering = asyncio.ensure_future(deliver())
        while True:
            chunk = await _read(reader)
            self._in_flight += 1
            depth = self._depth + 1 if to_worker else link.depth
            on_the_way.put_nowait((time.monotonic() + self.delay / 2, depth, chunk))
            if not chunk:
                break
        await delivering


async def _read(reader: asyncio.StreamReader) -> bytes:
    try:
        return await reader.read(1 << 18)
    except OSError:
        return b""


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer):
        while chunk := await _read(reader):
            writer.write(chunk)
            await writer.drain()
