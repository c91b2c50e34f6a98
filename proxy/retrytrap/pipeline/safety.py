"""What a run that can cause repeats may send to the outside."""

from collections.abc import Collection
from dataclasses import dataclass

from retrytrap.model.http import Request, names_host
from retrytrap.model.recording import Problem
from retrytrap.pipeline.open_exchange import OpenExchange
from retrytrap.providers import Providers
from retrytrap.providers.model_apis import is_model_api
from retrytrap.providers.operations import READ, SIGN_IN
from retrytrap.providers.remote_tools import RemoteServer, servers_in
from retrytrap.redact import credential_of


@dataclass
class Safety:
    providers: Providers
    repeats: bool = False  # the run has a fault, a seed, a rerun, copies or several runs
    routed: Collection[str] = ()
    allowed: Collection[str] = ()  # hosts whose writes the user lets be repeated

    def allows(self, request: Request) -> bool:
        return names_host(self.routed, request) or names_host(self.allowed, request)

    def goes_out_once(self, exchange: OpenExchange) -> bool:
        """A connection to an MCP server, or to a stream of events, cannot be played again."""
        request, api_request = exchange.raw, exchange.api_request
        is_stream = request.method == "GET" and request.header("accept").startswith("text/event-stream")
        if (
            is_stream
            or api_request.is_handshake
            or exchange.host_provider.has_test_mode
            or self.allows(request)
        ):
            return False
        return api_request.operation in (READ, SIGN_IN)

    def objection(self, exchange: OpenExchange) -> Problem | None:
        if not self.repeats:
            return None
        # The stored one is read from a body that is decompressed, and safe to quote.
        request, api_request, stored_api_request = (
            exchange.raw,
            exchange.api_request,
            exchange.stored_api_request,
        )
        for server in servers_in(stored_api_request.params):
            if problem := self._objection_to_server(server):
                return problem
        if exchange.host_provider.has_test_mode:
            return exchange.host_provider.objection(credential_of(request), write=api_request.write)
        may_repeat = api_request.repeatable or api_request.operation is SIGN_IN or is_model_api(request)
        if not api_request.write or may_repeat or self.allows(request):
            return None
        host = request.authority
        text = (
            f"a write to {host} was not sent, because this run can make the agent repeat it."
            f" To have a stand-in answer it, describe it under `[[apis.effects]]`. Or send it to your own server"
            f" with --route {host}=URL, or allow it with --allow-writes {host}."
        )
        if api_request.mcp and (tool := stored_api_request.params.get("name")):
            text += f" If the tool {tool} only reads, name it in `read_only_tools`."
        return Problem("refused", text)

    def _objection_to_server(self, server: RemoteServer) -> Problem | None:
        """A route is no help here, since it is the vendor who dials the server."""
        request = Request(method="POST", host=server.host, path="")
        if names_host(self.allowed, request):
            return self.providers.at(request).objection(server.credential, write=True)
        return Problem(
            "refused",
            f"a model request that names the remote MCP server {server.host} was not sent. The vendor would call"
            " its tools where retrytrap cannot see them, and this run can make the agent repeat the request. Have"
            f" the agent connect to the server itself, or allow it with --allow-writes {server.host}.",
        )
