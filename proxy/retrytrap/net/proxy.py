"""A proxy listener. Runs share the process's one Master, and are told apart by their listeners."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator
from typing import cast

from retrytrap.net import internals
from retrytrap.net.addon import Addon, Visit
from retrytrap.net.authority import ensure_ca
from retrytrap.net.connections import Connection
from retrytrap.net.door import Door

_ADDON = Addon()
_GOODBYE_SECONDS = 1


@contextlib.asynccontextmanager
async def serve_proxy(listener: socket.socket, door: Door) -> AsyncIterator[None]:
    """Serves until the block ends. Drain the pipeline first: this closes the agents' connections."""
    accept = internals.start_master(_ADDON, ensure_ca().parent)
    connections: dict[asyncio.Task[object] | None, asyncio.StreamWriter] = {}

    async def visit(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        addresses = writer.get_extra_info("peername"), writer.get_extra_info("sockname")
        ours = _ADDON.visits[addresses] = Visit(door, cast(Connection, writer.transport))
        connections[asyncio.current_task()] = writer
        try:
            await accept(reader, writer)
        finally:
            del connections[asyncio.current_task()]
            if _ADDON.visits.get(addresses) is ours:
                del _ADDON.visits[addresses]

    def connect() -> Connection:
        return Connection(asyncio.StreamReaderProtocol(asyncio.StreamReader(), visit), door.activity)

    server = await asyncio.get_running_loop().create_server(connect, sock=listener, backlog=1024)
    try:
        yield
    finally:
        server.close()
        await asyncio.sleep(0.001 * bool(connections))  # lets mitmproxy write the last answers
        for writer in connections.values():
            writer.close()
        if connections:
            await asyncio.wait(filter(None, connections), timeout=_GOODBYE_SECONDS)
        for writer in connections.values():
            writer.transport.abort()
