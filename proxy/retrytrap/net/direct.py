"""The direct port: Stripe requests with no proxy, for an SDK's base-URL setting, and the control API."""

import asyncio
import contextlib
import hmac
import logging
import socket
from collections.abc import AsyncIterator, Awaitable, Callable

from aiohttp import web

from retrytrap.model import MAX_BODY, STRIPE_API_HOST, STRIPE_MCP_HOST, Request, Response
from retrytrap.net import sockets
from retrytrap.net.addon import TOO_LARGE, Door
from retrytrap.net.headers import body_for_agent, for_agent, from_wire

CONTROL_PREFIX = "/_retrytrap/"
Control = Callable[[Request], Awaitable[Response]]

# aiohttp's log lines can quote raw requests.
_SILENT = logging.Logger("retrytrap.direct", logging.CRITICAL + 1)


class _DirectClient:
    def __init__(self, incoming: web.BaseRequest) -> None:
        self.reply: web.StreamResponse | None = None
        self._incoming = incoming

    def listening(self) -> bool:
        transport = self._incoming.transport
        return transport is not None and not transport.is_closing()

    def respond(self, response: Response) -> None:
        method = self._incoming.method
        headers = for_agent(response, method, whole=True)
        self.reply = web.Response(
            status=response.status, headers=headers, body=body_for_agent(response, method)
        )

    async def start(self, head: Response) -> None:
        headers = for_agent(head, self._incoming.method, whole=False)
        self.reply = web.StreamResponse(status=head.status, headers=headers)
        with contextlib.suppress(ConnectionError):
            await self.reply.prepare(self._incoming)
            await self.reply.write(b"")  # sends the head

    async def write(self, piece: bytes) -> None:
        if self.reply is not None:
            with contextlib.suppress(ConnectionError):
                await self.reply.write(piece)

    def abort(self, *, reset: bool = False) -> None:
        transport = self._incoming.transport
        if isinstance(transport, asyncio.WriteTransport):
            sockets.reset(transport) if reset else transport.close()


async def _body_of(incoming: web.BaseRequest) -> bytes | None:
    """None if it is past the limit."""
    if (incoming.content_length or 0) > MAX_BODY:
        return None
    if incoming.headers.get("Expect", "").lower() == "100-continue":
        await incoming.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    pieces, size = [], 0
    while not incoming.content.at_eof():
        pieces.append(await incoming.content.readany())
        size += len(pieces[-1])
        if size > MAX_BODY:
            return None
    return b"".join(pieces)


def _without_token(path: str, token: str) -> str | None:
    """Off loopback, the base URL ends in the token, since SDKs have no other place for one."""
    if not token:
        return path
    offered, _, rest = path[1:].partition("/")
    return f"/{rest}" if hmac.compare_digest(offered.encode(errors="replace"), token.encode()) else None


@contextlib.asynccontextmanager
async def serve_direct(listener: socket.socket, door: Door, control: Control | None) -> AsyncIterator[None]:
    async def handle(incoming: web.BaseRequest) -> web.StreamResponse:
        target, _, query = incoming.raw_path.partition("?")
        path = _without_token(target, door.token)
        if path is None or not path.startswith("/"):
            return web.Response(status=403, text="Use the direct URL exactly as retrytrap gave it.\n")
        body = await _body_of(incoming)
        host, path = (STRIPE_MCP_HOST, "/") if path in ("/", "/mcp") else (STRIPE_API_HOST, path)
        request = Request(
            method=incoming.method,
            host=host,
            path=path,
            query=query,
            headers=[field for field in from_wire(incoming.raw_headers) if field[0].lower() != "host"],
            body=body or b"",
        )
        client = _DirectClient(incoming)
        if control and path.startswith(CONTROL_PREFIX):
            client.respond(await control(request))
        else:
            await door.pipeline().handle(request, client, TOO_LARGE if body is None else None)
        return web.Response(status=500) if client.reply is None else client.reply

    server = web.Server(handle, access_log=None, logger=_SILENT, auto_decompress=False)
    runner = web.ServerRunner(server, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.SockSite(runner, listener, backlog=1024).start()
        yield
    finally:
        await runner.cleanup()
