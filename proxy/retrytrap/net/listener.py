"""What stands behind a run's two listeners, and who may use the direct URL."""

import hmac
import ipaddress
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from msgspec.structs import replace

from retrytrap.model.http import MAX_BODY, Request, Response, normalise_host
from retrytrap.model.recording import Problem
from retrytrap.net.connections import Activity
from retrytrap.net.gate import Gate
from retrytrap.net.routes import Routes, is_loopback
from retrytrap.pipeline.interfaces import Client, RequestHandler, refusal
from retrytrap.providers.stripe import STRIPE_API_HOST, STRIPE_MCP_HOST, is_stripe

CONTROL_PREFIX = "/_retrytrap/"
TOO_LARGE = Problem("refused", f"a request's body is larger than the limit of {MAX_BODY >> 20} MiB.")

Control = Callable[[Request], Awaitable[Response]]


@dataclass
class Listener:
    pipeline: Callable[[], RequestHandler]
    routes: Routes | None  # None in a replay, where nothing may be dialled
    token: str = ""
    direct_port: int | None = None
    advertised: str = ""
    control: Control | None = None
    activity: Activity = field(default_factory=Activity)
    gate: Callable[[], Gate] = Gate
    keeps_alive: bool = True

    def is_direct(self, request: Request) -> bool:
        """Whether a request to the proxy is for the direct URL."""
        is_port = request.effective_port == self.direct_port
        return is_port and (is_loopback(request.host) or request.host == self.advertised)

    async def serve_direct(self, request: Request, client: Client, problem: Problem | None) -> None:
        path = _without_token(request.path, self.token)
        if path is None or not path.startswith("/"):
            return client.respond(refusal(Problem("refused", "use the direct URL exactly as it was given.")))
        if header := self._foreign_header(request):
            text = f"the direct port does not serve web pages, and this request has a foreign {header}."
            return client.respond(refusal(Problem("refused", text)))
        host, path = (STRIPE_MCP_HOST, "/") if path in ("/", "/mcp") else (STRIPE_API_HOST, path)
        headers = [pair for pair in request.headers if pair[0].lower() != "host"]
        request = replace(request, scheme="https", host=host, port=None, path=path, headers=headers)
        if self.control and path.startswith(CONTROL_PREFIX):
            client.respond(await self.control(request))
        else:
            await self.pipeline().handle(request, client, problem)

    def _foreign_header(self, request: Request) -> str:
        """The header that shows a request to come from a web page, or "". DNS rebinding shows only in Host."""
        if origin := request.header("origin"):
            if not is_loopback(_host_of(origin)):
                return "Origin"
        elif request.header("sec-fetch-site") == "cross-site":
            return "Sec-Fetch-Site"
        host = _host_of(f"//{request.header('host')}")
        return "" if self.token or host == self.advertised or not _anyone_can_own(host) else "Host"


def _without_token(path: str, token: str) -> str | None:
    """The path after the token, or None if that is wrong. SDKs have no place for a token but their base URL."""
    if not token:
        return path
    offered, _, rest = path[1:].partition("/")
    return f"/{rest}" if hmac.compare_digest(offered.encode(errors="replace"), token.encode()) else None


def _host_of(url: str) -> str:
    try:
        return normalise_host(urlsplit(url).hostname or "")
    except ValueError:
        return url


def _anyone_can_own(host: str) -> bool:
    """Whether a stranger could register the name, unlike an address, `trap` or host.docker.internal."""
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return "." in host and not host.endswith((".localhost", ".internal")) and not is_stripe(host)
    return False
