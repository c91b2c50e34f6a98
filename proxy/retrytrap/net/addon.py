"""The mitmproxy addon. mitmproxy does TLS and HTTP; it dials out only for what passes through unrecorded."""

import asyncio
import base64
import hmac
import warnings
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

from mitmproxy import connection, http, tls
from mitmproxy.proxy import layer, server_hooks
from OpenSSL import crypto

from retrytrap.model.http import Request, normalise_host
from retrytrap.model.recording import Problem
from retrytrap.net import internals
from retrytrap.net.connections import Connection
from retrytrap.net.flows import FlowClient, request_of
from retrytrap.net.listener import TOO_LARGE, Listener
from retrytrap.providers.stripe.hosts import is_stripe


@dataclass
class AgentConnection:
    """One connection from an agent."""

    listener: Listener
    connection: Connection
    admitted: bool = False
    may_dial: set[tuple[str, int]] = field(default_factory=set)
    proxy_credential: str = ""
    to_service: bool = False  # where its CONNECT, or its latest request, goes


class Addon:
    def __init__(self) -> None:
        self.connections: dict[tuple[Any, Any], AgentConnection] = {}  # by the connection's two addresses
        self._tasks: set[asyncio.Task[None]] = set()

    async def http_connect(self, flow: http.HTTPFlow) -> None:
        if self._admit(flow):
            await _find_service(self._agent(flow.client_conn), flow)

    def next_layer(self, data: layer.NextLayer) -> None:
        agent, server = self._agent(data.context.client), data.context.server
        if agent.to_service and server.address in agent.may_dial:
            return internals.tunnel(data)
        if not server.address or not agent.listener.routes or data.context.client.tls:
            return
        host, port = normalise_host(server.address[0]), server.address[1]
        if agent.listener.routes.tunnelled(host, port):
            agent.listener.pipeline().note("tunnel", f"{host}:{port}")
            _let_dial(agent, server, "https", *server.address)
            internals.tunnel(data)

    async def request(self, flow: http.HTTPFlow) -> None:
        try:
            if self._admit(flow):
                await self._take(flow)
        except Exception as error:
            # The flow keeps the refusal that it was given before this hook, and the run cannot pass.
            self._agent(flow.client_conn).listener.pipeline().our_fault(error, unrecorded=True)

    async def _take(self, flow: http.HTTPFlow) -> None:
        agent, request = self._agent(flow.client_conn), request_of(flow)
        problem = None
        if (not is_stripe(request.host) and await _find_service(agent, flow)) or _passes_through(
            agent, flow, request
        ):
            flow.response = None
            return
        if _is_websocket(request):
            text = f"a WebSocket to {request.authority} cannot be answered offline."
            problem = Problem("unsupported" if agent.listener.routes else "miss", text)
        client = FlowClient(flow, agent.connection)
        # A task of its own, so that a streamed body can go on after this hook has returned.
        task = asyncio.create_task(_serve(agent, request, client, problem))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        await client.answered.wait()

    async def next_piece(self, piece: internals.Piece) -> None:
        piece.data = await piece.source()

    async def error(self, flow: http.HTTPFlow) -> None:
        agent = self._agent(flow.client_conn)
        if agent.to_service and flow.killable:
            flow.kill()  # mitmproxy would invent a 502, which a client may take for the service's own
        elif (
            flow.error
            and "Request body exceeds" in flow.error.msg
            and (agent.admitted or not agent.listener.token)
        ):
            await _serve(agent, request_of(flow), FlowClient(flow, agent.connection), TOO_LARGE)

    def server_connect(self, data: server_hooks.ServerConnectionHookData) -> None:
        data.server.error = "retrytrap does not let mitmproxy dial this host."
        if data.server.address in self._agent(data.client).may_dial:
            data.server.error = None

    def http_connect_upstream(self, flow: http.HTTPFlow) -> None:
        if credential := self._agent(flow.client_conn).proxy_credential:
            flow.request.headers["Proxy-Authorization"] = f"Basic {credential}"

    def tls_start_client(self, data: tls.TlsData) -> None:
        # Under `-W error`, mitmproxy 11's use of pyOpenSSL would fail the handshake.
        # The filter is set each time, since pytest resets them all for each test.
        warnings.filterwarnings("ignore", category=DeprecationWarning, module=r"mitmproxy\.")

    def tls_start_server(self, data: tls.TlsData) -> None:
        """Has a WebSocket's upstream verified against the same roots as any other."""
        routes = self._agent(data.context.client).listener.routes
        if routes and data.ssl_conn and (store := data.ssl_conn.get_context().get_cert_store()):
            for root in routes.tls.get_ca_certs(binary_form=True):
                store.add_cert(crypto.load_certificate(crypto.FILETYPE_ASN1, root))

    def tls_failed_client(self, data: tls.TlsData) -> None:
        host = data.conn.sni or (data.context.server.address or ("",))[0]
        self._agent(data.context.client).listener.pipeline().note("handshake", normalise_host(host))

    def websocket_message(self, flow: http.HTTPFlow) -> None:
        if flow.websocket:
            del flow.websocket.messages[:-1]  # mitmproxy would keep them all

    def _agent(self, client: connection.Client) -> AgentConnection:
        return self.connections[client.peername, client.sockname]

    def _admit(self, flow: http.HTTPFlow) -> bool:
        agent = self._agent(flow.client_conn)
        offered = flow.request.headers.pop("Proxy-Authorization", "") if agent.listener.token else ""
        agent.admitted = (
            agent.admitted or not agent.listener.token or _holds_token(offered, agent.listener.token)
        )
        if not agent.admitted:
            challenge = {"Proxy-Authenticate": 'Basic realm="retrytrap"'}
            flow.response = http.Response.make(407, b"The proxy URL must carry the token.\n", challenge)
        return agent.admitted


async def _serve(
    agent: AgentConnection, request: Request, client: FlowClient, problem: Problem | None
) -> None:
    serve = (
        agent.listener.serve_direct if agent.listener.is_direct(request) else agent.listener.pipeline().handle
    )
    try:
        with agent.connection:
            await serve(request, client, problem)
    finally:
        client.finish()


async def _find_service(agent: AgentConnection, flow: http.HTTPFlow) -> bool:
    """Lets mitmproxy dial one of the run's own services, if that is where the request goes."""
    host, port = flow.request.host, flow.request.port
    agent.to_service = await agent.listener.is_to_service(normalise_host(host), port)
    if agent.to_service:
        agent.may_dial.add((host, port))
    return agent.to_service


def _holds_token(header: str, token: str) -> bool:
    try:
        password = base64.b64decode(header.partition(" ")[2]).partition(b":")[2]
    except ValueError:
        return False
    return hmac.compare_digest(password, token.encode())


def _is_websocket(request: Request) -> bool:
    return request.method == "GET" and request.header("upgrade").lower() == "websocket"


def _passes_through(agent: AgentConnection, flow: http.HTTPFlow, request: Request) -> bool:
    """Prepares mitmproxy to forward the request itself, if it is one of the few that we do not record."""
    listener, routes = agent.listener, agent.listener.routes
    if not routes or is_stripe(request.host) or routes.is_ours(request.host, request.port):
        return False
    base = ""
    if routes.tunnelled(request.host, request.effective_port):
        listener.pipeline().note("tunnel", f"{request.host}:{request.effective_port}")
    elif _is_websocket(request):
        listener.pipeline().note("websocket", request.url)
        if base := routes.base_for(request):
            flow.request.url = base + request.target
    else:
        return False
    target = flow.request
    flow.server_conn = connection.Server(address=(target.host, target.port))
    _let_dial(agent, flow.server_conn, target.scheme, target.host, target.port, routed=bool(base))
    return True


def _let_dial(
    agent: AgentConnection,
    server: connection.Server,
    scheme: str,
    host: str,
    port: int,
    *,
    routed: bool = False,
) -> None:
    routes = agent.listener.routes
    proxy = routes.proxy_for(scheme, host, routed=routed) if routes else None
    if not proxy:
        agent.may_dial.add((host, port))
        return
    secure = proxy.scheme == "https"
    address = proxy.hostname or "", proxy.port or (443 if secure else 80)
    server.via = ("https" if secure else "http", address)
    agent.may_dial.add(address)
    if proxy.username:
        credential = unquote(f"{proxy.username}:{proxy.password or ''}")
        agent.proxy_credential = base64.b64encode(credential.encode()).decode()
