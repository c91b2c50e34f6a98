"""A proxy listener. Runs share the process's one Master, and are told apart by their listeners."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator
from typing import cast

from retrytrap.net import internals
from retrytrap.net.addon import Addon, AgentConnection
from retrytrap.net.certificates import ensure_ca
from retrytrap.net.connections import Connection
from retrytrap.net.listener import Listener

_ADDON = Addon()
_CLOSE_SECONDS = 1


@contextlib.asynccontextmanager
async def serve_proxy(sock: socket.socket, listener: Listener) -> AsyncIterator[None]:
    """Serves until the block ends. Drain the pipeline first: this closes the agents' connections."""
    accept = internals.start_master(_ADDON, ensure_ca().parent)
    connections: dict[asyncio.Task[object] | None, asyncio.StreamWriter] = {}

    async def serve_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        addresses = writer.get_extra_info("peername"), writer.get_extra_info("sockname")
        ours = _ADDON.connections[addresses] = AgentConnection(listener, cast(Connection, writer.transport))
        connections[asyncio.current_task()] = writer
        try:
            await accept(reader, writer)
        finally:
            del connections[asyncio.current_task()]
            if ours.mail_server:
                ours.mail_server.close()
            if _ADDON.connections.get(addresses) is ours:
                del _ADDON.connections[addresses]

    def connect() -> Connection:
        return Connection(
            asyncio.StreamReaderProtocol(asyncio.StreamReader(), serve_connection), listener.activity
        )

    server = await asyncio.get_running_loop().create_server(connect, sock=sock, backlog=1024)
    try:
        yield
    finally:
        server.close()
        await asyncio.sleep(0.001 * bool(connections))  # lets mitmproxy write the last answers
        for writer in connections.values():
            writer.close()
        if connections:
            await asyncio.wait(filter(None, connections), timeout=_CLOSE_SECONDS)
        for writer in connections.values():
            writer.transport.abort()
