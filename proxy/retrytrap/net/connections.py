"""An agent's connections, read to their end.

mitmproxy and aiohttp drop what they have not yet parsed as soon as a connection breaks. An agent that sends
a request and exits would lose it here, though a real server would act on it. So a server learns of a hang-up
only once it has served all that came before.

A server takes a few turns of the event loop from a request's last byte to its handler, and waits for nothing
else on the way. So after enough turns in which nothing happened it has caught up, however busy the machine is.
"""

import asyncio
import contextlib
import os
import socket
import struct
import time
from collections.abc import Callable, Iterator
from typing import Any, cast

# Turns of the event loop: about three times as many as a new TLS connection takes.
_TURNS = 32
# These bound `catch_up`, since clients that we did not launch may never fall silent.
_MOST_SECONDS, _FEWEST_ROUNDS = 1.0, 3


class Activity:
    """Counts connections, reads and requests, to tell when a server has caught up."""

    def __init__(self) -> None:
        self.events = 0
        self.decisions = 0  # how many connections wait while we decide where they go

    @contextlib.contextmanager
    def deciding(self) -> Iterator[None]:
        self.decisions += 1
        try:
            yield
        finally:
            self.decisions -= 1
            self.events += 1

    async def is_quiet(self) -> bool:
        before = self.events
        for _ in range(_TURNS):
            await asyncio.sleep(0)
        return self.events == before

    async def catch_up(self) -> None:
        """Returns once every request that has reached our sockets is with the pipeline."""
        deadline, rounds = time.monotonic() + _MOST_SECONDS, 0
        while not await self.is_quiet() and (rounds < _FEWEST_ROUNDS or time.monotonic() < deadline):
            rounds += 1


class Connection(asyncio.Protocol):
    """Sits between a socket and a server's protocol. To the server it is the transport."""

    def __init__(self, server: asyncio.Protocol, shared: Activity) -> None:
        self.hung_up = False
        self.port = 0  # the port from which the agent dialled
        self._server = server
        self._activities = shared, Activity()  # the listener's, and this connection's own
        self._requests = 0
        self._idle = asyncio.Event()
        self._idle.set()
        self._closed_by_server = self._lost = False
        self._paused = False
        self._notifier: asyncio.Task[None] | None = None

    def __enter__(self) -> None:
        """Marks one request as being served, so that a hang-up is hidden from the server meanwhile."""
        self._count(1)

    def __exit__(self, *error: object) -> None:
        self._count(-1)

    def deciding(self) -> contextlib.AbstractContextManager[None]:
        return self._activities[0].deciding()

    def _count(self, requests: int = 0) -> None:
        for activity in self._activities:
            activity.events += 1
        self._requests += requests
        self._idle.clear() if self._requests else self._idle.set()

    # The socket's side.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.port = (transport.get_extra_info("peername") or ("", 0))[1]
        self._count()
        self._server.connection_made(cast(asyncio.Transport, self))

    def data_received(self, data: bytes) -> None:
        self._count()
        self._server.data_received(data)

    def eof_received(self) -> bool:
        self._notify_when_served(self._pass_eof_on)
        return True

    def connection_lost(self, error: Exception | None) -> None:
        self._lost = True
        if self._closed_by_server:
            return self._notify_lost()
        # A write that failed ends the reading too, though the socket may hold more.
        with contextlib.suppress(OSError):
            while data := os.read(self._transport.get_extra_info("socket").fileno(), 2**18):
                self.data_received(data)
        self.resume_writing()
        self._notify_when_served(self.close)

    def pause_writing(self) -> None:
        self._paused = True
        self._server.pause_writing()

    def resume_writing(self) -> None:
        if self._paused:
            self._paused = False
            self._server.resume_writing()

    def _notify_when_served(self, notify: Callable[[], object]) -> None:
        async def when_served() -> None:
            await self._idle.wait()
            while not await self._activities[1].is_quiet():
                await self._idle.wait()
            notify()

        self.hung_up = True
        if self._notifier:
            self._notifier.cancel()
        self._notifier = asyncio.create_task(when_served())

    def _pass_eof_on(self) -> None:
        if not self._server.eof_received():
            self.close()

    def _notify_lost(self) -> None:
        self.hung_up = True
        if self._notifier:
            self._notifier.cancel()
        self._server.connection_lost(None)

    # The server's side.

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_transport"), name)

    def is_closing(self) -> bool:
        return self._closed_by_server

    def write(self, data: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(data)

    def writelines(self, pieces: list[bytes]) -> None:
        self.write(b"".join(pieces))

    def close(self) -> None:
        if self._lost and not self._closed_by_server:
            asyncio.get_running_loop().call_soon(self._notify_lost)
        self._closed_by_server = True
        self._transport.close()

    def abort(self) -> None:
        self._transport.abort()
        self.close()

    def reset(self) -> None:
        """Ends the connection with a TCP reset."""
        with contextlib.suppress(OSError):
            linger = struct.pack("ii", 1, 0)
            self.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
        self.abort()
