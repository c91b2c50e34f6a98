"""Sends a request upstream once, as it is, and hands back the answer as it is."""

import asyncio
import io
import ssl
from typing import Self

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from retrytrap.formats import compression
from retrytrap.model.http import LONG_BODY, Request, Response
from retrytrap.net.headers import HEADER_LIMITS, end_to_end, from_wire
from retrytrap.net.internals import for_aiohttp
from retrytrap.net.routes import Routes
from retrytrap.pipeline.interfaces import Answer, Pieces, Unreachable
from retrytrap.providers.stripe import STRIPE_API_HOST

_NOT_OURS_TO_ADD = ("Accept", "Accept-Encoding", "Content-Type", "User-Agent")
_NEVER_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)
_BROKEN = (aiohttp.ClientError, OSError)
# Shorter than servers keep an idle connection, so that we never write into one that is being closed.
_IDLE_SECONDS = 1.5
_FETCH_SECONDS = 80


async def _only_once(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Raises our error in place of aiohttp's, after which it would send a PUT, a DELETE or a read again."""
    try:
        return await send(request)
    except _BROKEN as error:
        raise _unreachable(request.url, error) from None


def _unreachable(url: URL, error: Exception) -> Unreachable:
    authority = url.host_port_subcomponent
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return Unreachable(
            f"the certificate of {authority} is not trusted ({error.certificate_error})."
            " Name its authority with --upstream-ca.",
            sent=False,
        )
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return Unreachable(f"the upstream proxy answered {error.status} for {authority}.", sent=False)
    if isinstance(error, _NEVER_SENT):
        return Unreachable(
            f"cannot connect to {authority}: {getattr(error, 'strerror', None) or error}.", sent=False
        )
    return Unreachable(
        f"{authority} closed the connection before its answer was complete ({type(error).__name__}).",
        sent=True,
    )


class Forwarder:
    def __init__(self, routes: Routes | None = None) -> None:
        self.routes = routes or Routes()
        self._tls: ssl.SSLContext | None = None

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=30),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=_NOT_OURS_TO_ADD,
            middlewares=(_only_once,),
            **HEADER_LIMITS,
        )
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._session.close()

    async def forward(self, request: Request) -> Answer:
        """Sends an agent's request along its route. A body that is long, or may be, is left to arrive in pieces."""
        reply = await self._send(request, self.routes.base_for(request))
        response = Response(status=reply.status, headers=end_to_end(from_wire(reply.raw_headers)))
        if _streams(request, reply):
            return Answer(response, _pieces(reply))
        try:
            response.body = await reply.read()
        except _BROKEN as error:
            raise _unreachable(reply.url, error) from None
        return Answer(response)

    async def fetch(self, request: Request, base_url: str = "") -> Response:
        """A whole, decompressed answer to a request of our own."""
        try:
            async with asyncio.timeout(_FETCH_SECONDS):
                reply = await self._send(request, base_url.rstrip("/") or self.routes.base_for(request))
                body = await reply.read()
        except _BROKEN as error:
            raise _unreachable(URL(base_url or request.url), error) from None
        return compression.decode(
            Response(status=reply.status, headers=from_wire(reply.raw_headers), body=body)
        )

    async def _send(self, request: Request, base: str) -> aiohttp.ClientResponse:
        url = URL(base + request.target if base else request.url, encoded=True)
        host = url.raw_host or ""
        if self.routes.is_ours(host, url.port):
            raise Unreachable(f"{url.host_port_subcomponent} is retrytrap itself.", sent=False)
        proxy = self.routes.proxy_for(url.scheme, host, routed=bool(base))
        needs_tls = url.scheme == "https" or (proxy and proxy.scheme == "https")
        if needs_tls and not self._tls:
            self._tls = await asyncio.to_thread(lambda: self.routes.tls)  # reads every root from disk
        try:
            return await self._session.request(
                request.method,
                url,
                headers=_outgoing_headers(request, keep_host=not base),
                data=io.BytesIO(request.body) if len(request.body) > LONG_BODY else request.body or None,
                allow_redirects=False,
                proxy=proxy.geturl() if proxy else None,
                ssl=self._tls or True,
            )
        except _BROKEN as error:
            raise _unreachable(url, error) from None


def _outgoing_headers(request: Request, *, keep_host: bool) -> CIMultiDict[str]:
    # aiohttp drops one of two headers whose names differ only in case, so a name keeps its first spelling.
    spellings: dict[str, str] = {}
    headers: CIMultiDict[str] = CIMultiDict()
    for name, value in for_aiohttp(end_to_end(request.headers)):
        lower = name.lower()
        if lower not in ("content-length", "expect") and (keep_host or lower != "host"):
            headers.add(spellings.setdefault(lower, name), value)
    return headers


def _streams(request: Request, reply: aiohttp.ClientResponse) -> bool:
    if request.method == "HEAD" or reply.status in (204, 304):
        return False
    if (length := reply.content_length) is not None:
        return length > LONG_BODY or reply.content_type == "text/event-stream"
    # An answer from Stripe's API is journalled whole before the agent sees any of it.
    return request.host != STRIPE_API_HOST or reply.content_type != "application/json"


async def _pieces(reply: aiohttp.ClientResponse) -> Pieces:
    try:
        async for piece, _ in reply.content.iter_chunks():
            if piece:
                yield piece
    except _BROKEN as error:
        raise _unreachable(reply.url, error) from None
    finally:
        reply.release()
