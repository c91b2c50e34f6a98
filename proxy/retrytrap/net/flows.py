"""A mitmproxy flow as the pipeline sees it: a request, and a client to answer."""

import asyncio
import re

from mitmproxy import http

from retrytrap.model.http import STATUS_PHRASES, Request, Response, normalise_host
from retrytrap.net import internals
from retrytrap.net.connections import Connection
from retrytrap.net.headers import body_for_agent, for_agent, from_wire, text, to_wire
from retrytrap.providers.stripe import is_stripe

_MOST_QUEUED_PIECES = 8
_MOST_BUFFERED_BYTES = 2**20


def request_of(flow: http.HTTPFlow, *, is_diverted: bool) -> Request:
    """If a guard diverted the connection, it was made to an address, so the host is taken from the request."""
    data = flow.request.data
    path, _, query = text(data.path).partition("?")
    scheme = text(data.scheme)
    request = Request(
        method=text(data.method).upper(),
        scheme=scheme,
        host=normalise_host(data.host),
        port=None if data.port == (443 if scheme == "https" else 80) else data.port,
        path=path,
        query=query,
        headers=from_wire(data.headers.fields),
        body=data.content or b"",
    )
    if not is_stripe(request.host):
        # A client that resolves names itself connects to an address, and must not reach Stripe that way.
        named = normalise_host(re.sub(r":\d*$", "", text(data.authority) or request.header("host")))
        if is_stripe(named):
            request.host, request.port = named, None
        elif is_diverted and named:
            request.host = named
    if data.http_version == b"HTTP/2.0":
        _join_cookies(request)
    return request


def _join_cookies(request: Request) -> None:
    """HTTP/2 may split the Cookie header, and HTTP/1 allows only one."""
    cookies = [value for name, value in request.headers if name == "cookie"]
    if len(cookies) > 1:
        request.headers = [
            *(field for field in request.headers if field[0] != "cookie"),
            ("cookie", "; ".join(cookies)),
        ]


def _may_be_urllib3(request: http.Request) -> bool:
    """Many SDKs replace urllib3's User-Agent, but few change the encodings that it accepts."""
    client, accepted = request.headers.get("user-agent", ""), request.headers.get("accept-encoding", "")
    if (
        not request.is_http11
        or not client
        or re.search(r"(?i)node|mozilla|wget|httpx|aiohttp|python-urllib/", client)
    ):
        return False
    return bool(re.search(r"(?i)python|boto", client) or re.match("identity|gzip, ?deflate", accepted))


class FlowClient:
    """The pipeline's `Client` for a request that came through the proxy."""

    def __init__(self, flow: http.HTTPFlow, connection: Connection, *, keeps_alive: bool = True) -> None:
        self._keeps_alive = keeps_alive
        self.answered = asyncio.Event()  # set once the flow has a response or a head, so mitmproxy can go on
        self.port = connection.port
        self._flow = flow
        self._connection = connection
        self._pieces: asyncio.Queue[bytes | None] | None = None

    def listening(self) -> bool:
        return not self._connection.hung_up and not internals.has_hung_up(self._flow)

    def respond(self, response: Response, *, close: bool = False) -> None:
        self._set(response, whole=True, close=close)

    async def start(self, head: Response) -> None:
        self._pieces = asyncio.Queue()
        internals.stream_from(self._flow, self._pieces.get)
        self._set(head, whole=False)

    async def write(self, piece: bytes) -> None:
        # An empty piece would end a chunked body.
        if piece and self._pieces:
            self._pieces.put_nowait(piece)
            await asyncio.sleep(0)
            while self._is_backed_up(self._pieces.qsize()) and self.listening():
                await asyncio.sleep(0.002)

    def abort(self, *, reset: bool = False, has_shim: bool = True) -> None:
        # Behind a proxy, urllib3 2 takes a dropped answer for a failure to connect, and so sends even a POST again.
        # The start of a status line makes it raise what it would with no proxy.
        if not has_shim and not self._pieces and _may_be_urllib3(self._flow.request):
            internals.send_before_kill(self._flow, b"HTTP/")
        elif reset:
            self._connection.reset()
        if self._flow.killable:
            self._flow.kill()
        self.answered.set()

    def finish(self) -> None:
        if self._pieces:
            self._pieces.put_nowait(None)
        self.answered.set()

    def _is_backed_up(self, queued: int) -> bool:
        return queued > _MOST_QUEUED_PIECES or self._connection.get_write_buffer_size() > _MOST_BUFFERED_BYTES

    def _set(self, response: Response, *, whole: bool, close: bool = False) -> None:
        asked = self._flow.request
        headers = for_agent(response, asked.method, whole=whole)
        if not whole and asked.is_http11 and not any(name.lower() == "content-length" for name, _ in headers):
            headers.append(("Transfer-Encoding", "chunked"))
        if (close or not self._keeps_alive) and asked.is_http11:
            headers.append(("Connection", "close"))
        self._flow.response = http.Response(
            http_version=b"HTTP/1.1",
            status_code=response.status,
            reason=STATUS_PHRASES.get(response.status, "").encode(),
            headers=http.Headers(list(map(to_wire, headers))),
            content=body_for_agent(response, asked.method) if whole else b"",
            trailers=None,
            timestamp_start=0,
            timestamp_end=None,
        )
        self.answered.set()
