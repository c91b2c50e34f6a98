"""What an API's requests mean: Stripe's, by REST or MCP, one that the user describes, or any other."""

from collections.abc import Sequence
from functools import partial

from retrytrap.formats.forms import params_of
from retrytrap.model.http import Request
from retrytrap.model.recording import Exchange
from retrytrap.providers import described
from retrytrap.providers import plain_http as http
from retrytrap.providers.described import ApiSpec
from retrytrap.providers.mcp import messages as mcp
from retrytrap.providers.mcp.tool_lists import ToolLists
from retrytrap.providers.plain_http import is_model_api
from retrytrap.providers.requests import DELETE, MODEL, READ, UNCLASSIFIED, ApiRequest
from retrytrap.providers.stripe import requests as stripe
from retrytrap.providers.stripe.hosts import STRIPE_MCP_HOST, is_stripe
from retrytrap.providers.stripe.routes import ROUTES

__all__ = ["OPERATIONS", "ApiSpec", "Call", "Providers", "is_model_api"]

OPERATIONS = frozenset(
    operation.name
    for operation in (READ, MODEL, DELETE, UNCLASSIFIED, *(route.operation for route in ROUTES.values()))
)


class Providers:
    def __init__(self, apis: Sequence[ApiSpec] = ()) -> None:
        self._apis = apis
        self.operations = OPERATIONS | {effect.operation for api in apis for effect in api.effects}
        self.tool_lists = ToolLists()

    def read(self, exchange: Exchange) -> ApiRequest:
        """Describes a recording's next request, and learns from its answer which MCP tools only read."""
        request, answer = exchange.request, exchange.outcome.answer
        call = self.describe(request)
        if answer and not call.write and (reader := self.tool_lists.reader(request, call)):
            reader(answer)
        return call

    def describe(self, request: Request) -> ApiRequest:
        headers = {name.lower(): value for name, value in request.headers}
        if request.host == STRIPE_MCP_HOST:
            call = mcp.describe(request, partial(self.tool_lists.reads_only, request), on_stripe=True)
        # Stripe's SDKs name themselves, also to a mock at another address.
        elif is_stripe(request.host) or "x-stripe-client-user-agent" in headers:
            call = stripe.describe(request.method, request.path, params_of(request))
            call.key = headers.get("idempotency-key", "")
        else:
            return self._describe_other(request, headers)
        call.account = headers.get("stripe-account") or headers.get("stripe-context", "")
        return call

    def key_of(self, request: Request) -> str:
        """The same as `describe(request).key`, and much cheaper for Stripe."""
        if is_stripe(request.host) and request.host != STRIPE_MCP_HOST:
            return request.header("idempotency-key")
        return self.describe(request).key

    def key_params(self, host: str) -> tuple[str, ...]:
        """The parameters, dotted if nested, in which this host may take an idempotency key."""
        if is_stripe(host):
            return ()
        named = (api.key for api in self._apis if api.key and api.serves(host))
        return (*named, *http.KEY_PARAMS)

    def _describe_other(self, request: Request, headers: dict[str, str]) -> ApiRequest:
        params = params_of(request)
        if mcp.is_mcp(request, headers, params):
            call = mcp.describe(request, partial(self.tool_lists.reads_only, request), on_stripe=False)
        else:
            call = http.describe(request, headers, params)
        for api in self._apis:
            if api.serves(request.host) or api.serves(request.authority):
                described.refine(call, api, headers)
        return call
