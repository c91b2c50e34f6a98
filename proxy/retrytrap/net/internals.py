"""Every use of mitmproxy's and aiohttp's private parts. tests/net holds their contract."""

import asyncio
import functools
import ipaddress
import logging
import ssl
import tempfile
import threading
from collections.abc import Awaitable, Callable, Generator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aiohttp import http_writer
from cryptography import x509
from mitmproxy import connection, ctx, http, master, options
from mitmproxy.addons.core import Core
from mitmproxy.addons.proxyserver import Proxyserver
from mitmproxy.addons.tlsconfig import TlsConfig
from mitmproxy.proxy import commands, events, layer, layers, mode_servers
from mitmproxy.proxy.layers import http as http_layer
from mitmproxy.proxy.layers.http import _upstream_proxy
from multidict import CIMultiDict

from retrytrap.model.http import MAX_BODY, NO_RETRY, Headers
from retrytrap.net.headers import to_wire

Commands = Generator[commands.Command, Any, Any]
Accept = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]

_STREAM, _PIECES, _LAST_WORDS = "retrytrap.stream", "retrytrap.pieces", "retrytrap.last"
# Each hook costs a task and a turn of the event loop, and the addon has none of these. They are skipped to keep
# recording within its CPU target (see docs/speed.md).
_UNUSED_HOOKS = (
    http_layer.HttpRequestHeadersHook,
    http_layer.HttpResponseHeadersHook,
    http_layer.HttpResponseHook,
)
_one_master = threading.Lock()


@dataclass
class Piece:
    source: Callable[[], Awaitable[bytes | None]]
    data: bytes | None = None


@dataclass
class NextPieceHook(commands.StartHook):
    """Calls the addon's `next_piece`, which waits for more of the body."""

    piece: Piece


class Opening(layer.NextLayer):
    """The start of a tunnel. mitmproxy would ask what it carries only once the client has spoken."""

    def __init__(self, context: Any) -> None:
        super().__init__(context, ask_on_start=context.server.address[1] != 443)
        self.heard = asyncio.Event()  # set once the client has spoken or left

    def handle_event(self, event: events.Event) -> Commands:
        if isinstance(event, events.DataReceived | events.ConnectionClosed):
            self.heard.set()
        yield from super().handle_event(event)


class _Stream(http_layer.HttpStream):
    """mitmproxy's handling of one request, changed to fail closed and to stream an addon's response.

    By itself mitmproxy ignores `.stream` on a response that an addon makes.
    """

    def _handle_event(self, event: Any) -> Commands:
        steps = super()._handle_event(event)
        reply = None
        while True:
            try:
                command = steps.send(reply)
            except StopIteration:
                return
            if type(command) is http_layer.HttpRequestHook:
                # mitmproxy logs an exception in a hook and then forwards the request, unless it has an answer.
                self.flow.response = _FAILURE_RESPONSE
                self.flow.metadata[_STREAM] = self._paused_event_queue
            reply = None if type(command) in _UNUSED_HOOKS else (yield command)

    def handle_connect_finish(self) -> Commands:
        self.child_layer = Opening(self.context)
        yield from super().handle_connect_finish()  # type: ignore[no-untyped-call]

    def check_killed(self, emit_error_hook: bool) -> Commands:
        if words := self.flow.metadata.pop(_LAST_WORDS, None):
            yield commands.SendData(self.context.client, words)
        return (yield from super().check_killed(emit_error_hook))

    def send_response(self, already_streamed: bool = False) -> Commands:
        source = self.flow.metadata.get(_PIECES)
        if source and self.flow.response:
            agent = self.context.client
            yield http_layer.SendHttp(
                http_layer.ResponseHeaders(self.stream_id, self.flow.response, False), agent
            )
            while True:
                piece = Piece(source)
                yield NextPieceHook(piece)
                if piece.data is None:
                    break
                yield http_layer.SendHttp(http_layer.ResponseData(self.stream_id, piece.data), agent)
        yield from super().send_response(already_streamed or bool(source))


_FAILURE_RESPONSE = http.Response.make(500, b"retrytrap failed, and sent nothing.\n", dict(NO_RETRY))


def start_master(addon: Any, ca_folder: Path) -> Accept:
    """Starts the process's one Master (two would share a global context), and returns how to hand it a client.

    The listeners are ours, so the Master belongs to no event loop, and serves runs in any of them.
    """
    with _one_master:
        return _start_master(addon, ca_folder)


@functools.cache
def _start_master(addon: Any, ca_folder: Path) -> Accept:
    # mitmproxy's log lines can quote raw requests.
    logger = logging.getLogger("mitmproxy")
    logger.addHandler(logging.NullHandler())
    logger.propagate = False
    # This debugging aid checks the type of each field. With it, recording misses its CPU target.
    http.MessageData.__post_init__ = lambda self: None  # type: ignore[method-assign]
    http_layer.HttpStream = _Stream  # type: ignore[misc]

    embedded = master.Master(options.Options(confdir=str(ca_folder)))
    embedded._legacy_log_events.uninstall()
    servers, tls = Proxyserver(), TlsConfig()
    embedded.addons.add(Core(), servers, addon, tls)
    embedded.options.update(
        connection_strategy="lazy", rawtcp=False, upstream_cert=False, body_size_limit=str(MAX_BODY)
    )
    tls.configure({"confdir"})
    instance: Any = mode_servers.ServerInstance.make("regular", servers)
    accept: Accept = getattr(instance, "handle_stream", None) or instance.handle_tcp_connection
    return accept


def has_hung_up(flow: http.HTTPFlow) -> bool:
    """Whether the agent has closed the connection, or reset this HTTP/2 stream, while a hook runs."""
    if flow.client_conn.state is not connection.ConnectionState.OPEN:
        return True
    events = flow.metadata.get(_STREAM)
    return bool(events and any(isinstance(event, http_layer.RequestProtocolError) for event in events))


def stream_from(flow: http.HTTPFlow, source: Callable[[], Awaitable[bytes | None]]) -> None:
    """Has the flow's response send what `source` returns, until it returns None."""
    flow.metadata[_PIECES] = source


def send_before_kill(flow: http.HTTPFlow, words: bytes) -> None:
    """Has these raw bytes sent to the agent just before a killed flow's connection is closed."""
    flow.metadata[_LAST_WORDS] = words


def serve_http(data: layer.NextLayer, *, as_proxy: bool) -> None:
    mode = http_layer.HTTPMode.regular if as_proxy else http_layer.HTTPMode.transparent
    data.layer = layers.HttpLayer(data.context, mode)


def serve_tls(data: layer.NextLayer) -> None:
    data.layer = layers.ServerTLSLayer(data.context)
    data.layer.child_layer = layers.ClientTLSLayer(data.context)
    data.layer.child_layer.child_layer = Opening(data.context)


def tls_config() -> Any:
    return ctx.master.addons.get("tlsconfig")


@functools.lru_cache(maxsize=64)
def server_tls(host: str) -> ssl.SSLContext:
    """A context with a certificate from our authority, for a server that is not mitmproxy."""
    try:
        name: x509.GeneralName = x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        name = x509.DNSName(host.encode("idna").decode())
    certificate = tls_config().certstore.get_cert(host, [name]).cert
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(certificate.to_pem())
        context.load_cert_chain(file.name, Path(ctx.options.confdir, f"{options.CONF_BASENAME}-ca.pem"))
    return context


def tunnel(data: layer.NextLayer) -> None:
    """Passes the connection through untouched, by way of the server's `via` if it has one."""
    if data.context.server.via:
        stack = _upstream_proxy.HttpUpstreamProxy.make(data.context, True)
        stack /= layers.TCPLayer(data.context, ignore=True)
        data.layer = stack[0]
    else:
        data.layer = layers.TCPLayer(data.context, ignore=True)


class _Octets(str):
    """A header's value, with a character for each byte."""


def for_aiohttp(headers: Headers) -> Headers:
    """Headers that aiohttp will write byte for byte. By itself it writes only UTF-8."""
    return [
        header
        if header[1].isascii() and header[1].isprintable()
        else (header[0], _Octets(to_wire(header)[1].decode("latin-1")))
        for header in headers
    ]


def _serialize_headers(status_line: str, headers: CIMultiDict[str]) -> bytes:
    if _Octets not in map(type, headers.values()):
        return _original_serializer(status_line, headers)
    fields = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"{status_line}\r\n".encode() + f"{fields}\r\n".encode("latin-1")


# aiohttp has no option for this, so its serializer is wrapped. Only headers from `for_aiohttp` are written differently.
_original_serializer, http_writer._serialize_headers = http_writer._serialize_headers, _serialize_headers
