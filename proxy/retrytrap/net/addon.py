"""The mitmproxy addon. mitmproxy does TLS and HTTP; it dials out only for what passes through unrecorded."""

import asyncio
import base64
import hmac
import warnings
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

import msgspec
from mitmproxy import connection, http, tls
from mitmproxy.proxy import layer, server_hooks
from msgspec.structs import replace
from OpenSSL import crypto

from retrytrap.model.http import Request, normalise_host
from retrytrap.model.recording import Problem
from retrytrap.net import internals, sockets
from retrytrap.net.connections import Connection
from retrytrap.net.dial import Dial
from retrytrap.net.flows import FlowClient, request_of
from retrytrap.net.gate import GATE_HOST
from retrytrap.net.listener import TOO_LARGE, Listener
from retrytrap.net.tunnels import Tunnel
from retrytrap.providers.model_apis import is_model_api
from retrytrap.providers.stripe import is_stripe

_NO_WEBSOCKET = (
    "a WebSocket to {place} was refused, because its messages cannot be judged and this run can make the agent repeat"
    " them. If that does no harm, add --allow-connect {place}."
)


@dataclass
class AgentConnection:
    """One connection from an agent."""

    listener: Listener
    connection: Connection
    admitted: bool = False
    may_dial: set[tuple[str, int]] = field(default_factory=set)
    proxy_credential: str = ""
    to_service: bool = False  # where its CONNECT, or its latest request, goes
    tunnel: Tunnel | None = None  # from its CONNECT on
    mail_server: asyncio.Server | None = None


class Addon:
    def __init__(self) -> None:
        self.connections: dict[tuple[Any, Any], AgentConnection] = {}  # by the connection's two addresses
        self._tasks: set[asyncio.Task[None]] = set()

    async def http_connect(self, flow: http.HTTPFlow) -> None:
        if self._admit(flow):
            agent = self._agent(flow.client_conn)
            gate = agent.listener.gate()
            agent.tunnel = Tunnel(gate, gate.dial_to(flow.request.host, flow.request.port))
            await _find_service(agent, flow, may_be_own=False)

    async def next_layer(self, data: layer.NextLayer) -> None:
        agent, client = self._agent(data.context.client), data.context.client
        if not (agent.tunnel and isinstance(data, internals.Opening)):
            return internals.serve_http(data, as_proxy=True)
        if agent.to_service:
            return internals.tunnel(data)
        if client.alpn:
            return internals.serve_http(data, as_proxy=False)
        try:
            await _open(agent, agent.tunnel, data)
        except Exception as error:
            agent.listener.pipeline().our_fault(error, unrecorded=True)
            agent.connection.close()

    async def request(self, flow: http.HTTPFlow) -> None:
        try:
            if self._admit(flow):
                await self._take(flow)
        except Exception as error:
            # The flow keeps the refusal that it was given before this hook, and the run cannot pass.
            self._agent(flow.client_conn).listener.pipeline().our_fault(error, unrecorded=True)

    async def _take(self, flow: http.HTTPFlow) -> None:
        agent = self._agent(flow.client_conn)
        request, gate, problem = _request_of(agent, flow), agent.listener.gate(), None
        if request.host == GATE_HOST:
            answer = await gate.answer(msgspec.json.decode(request.body, type=Dial))
            flow.response = http.Response.make(200, answer.encode(errors="replace"))
            return
        if not is_stripe(request.host) and (
            await _find_service(agent, flow, may_be_own=not is_model_api(request))
            or _passes_through(agent, flow, request)
        ):
            flow.response = None
            return
        if _is_websocket(request):
            text = f"a WebSocket to {request.authority} cannot be answered offline."
            if agent.listener.routes and not is_stripe(request.host):
                place = f"{request.host}:{request.effective_port}"
                text = _NO_WEBSOCKET.format(place=place)
            problem = Problem("refused" if agent.listener.routes else "miss", text)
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
            await _serve(agent, _request_of(agent, flow), FlowClient(flow, agent.connection), TOO_LARGE)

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
        internals.tls_config().tls_start_server(data)  # whose turn would come after ours
        if routes and data.ssl_conn and (store := data.ssl_conn.get_context().get_cert_store()):
            for root in routes.tls.get_ca_certs(binary_form=True):
                store.add_cert(crypto.load_certificate(crypto.FILETYPE_ASN1, root))

    def tls_failed_client(self, data: tls.TlsData) -> None:
        agent, host = (
            self._agent(data.context.client),
            data.conn.sni or (data.context.server.address or ("",))[0],
        )
        # A client that only hangs up may have been killed.
        if agent.tunnel and agent.tunnel.gate.is_contained() and "not trust" in (data.conn.error or "")[:60]:
            agent.tunnel.gate.refuse(replace(agent.tunnel.dial, name=normalise_host(host)), "tls")
            agent.tunnel.gate.explained(agent.tunnel.dial)
        else:
            agent.listener.pipeline().note("handshake", normalise_host(host))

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


async def _open(agent: AgentConnection, tunnel: Tunnel, opening: internals.Opening) -> None:
    """Gives the tunnel its layer, unless more must be heard first."""
    context = opening.context
    said = opening.data_client()  # type: ignore[no-untyped-call]
    way = await tunnel.way_of(said, opening.heard, in_tls=context.client.tls)
    gate, dial = tunnel.gate, tunnel.dial
    if way in ("http", "proxy"):
        internals.serve_http(opening, as_proxy=way == "proxy")
        if way == "proxy":
            gate.explained(dial)
            agent.tunnel = None
    elif way == "tls":
        internals.serve_tls(opening)
    elif way in ("relay", "inside"):
        assert context.server.address
        if way == "relay":
            gate.let_pass(dial, tunnel.protocol)
        _let_dial(
            agent,
            context.server,
            "https",
            *context.server.address,
            routed=bool(dial.guard) or way == "inside",
        )
        internals.tunnel(opening)
    elif way == "mail":
        from retrytrap.net.mail import serve_mail  # most agents send none

        agent.mail_server = await serve_mail(
            gate, dial, agent.connection, agent.listener.pipeline, in_tls=context.client.tls
        )
        agent.may_dial.add(address := agent.mail_server.sockets[0].getsockname())
        context.server = connection.Server(address=address)
        internals.tunnel(opening)
    elif way == "refuse":
        gate.refuse(dial, tunnel.protocol)
        sockets.reset(agent.connection)


def _request_of(agent: AgentConnection, flow: http.HTTPFlow) -> Request:
    if agent.tunnel:
        agent.tunnel.gate.explained(agent.tunnel.dial)
    return request_of(flow, is_diverted=bool(agent.tunnel and agent.tunnel.dial.guard))


async def _find_service(agent: AgentConnection, flow: http.HTTPFlow, *, may_be_own: bool) -> bool:
    """Lets mitmproxy dial one of the run's services, or any listener of its own, if the request goes there."""
    host, port, gate = flow.request.host, flow.request.port, agent.listener.gate()
    dial = Dial(name=normalise_host(host), port=port)
    agent.to_service = port != agent.listener.direct_port and (
        await gate.is_to_service(dial) or (may_be_own and await gate.stays_inside(dial))
    )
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
    listener, routes, gate = agent.listener, agent.listener.routes, agent.listener.gate()
    if not (gate.passed or _is_websocket(request)) or listener.is_direct(request):
        return False
    dial, base = (
        Dial(name=request.host, port=request.effective_port),
        routes.base_for(request) if routes else "",
    )
    if gate.passes(dial) and not (routes and routes.is_ours(request.host, request.port)):
        gate.let_pass(dial)
        base = ""
    elif _is_websocket(request) and routes and (base or not gate.is_contained() or gate.takes_writes(dial)):
        listener.pipeline().note("websocket", request.url)
        if base:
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
