"""What traffic means. Only a provider knows an API's dialect: `interface.py` says what it must tell."""

from collections.abc import Sequence
from functools import lru_cache

from retrytrap.model.http import Request
from retrytrap.model.recording import HOLD, Exchange
from retrytrap.providers.described import ApiSpec, Described
from retrytrap.providers.interface import Provider
from retrytrap.providers.mcp.tool_lists import ToolLists
from retrytrap.providers.plain_http import PlainHttp
from retrytrap.providers.requests import DELETE, MODEL, READ, UNCLASSIFIED, ApiRequest
from retrytrap.providers.stripe.provider import Stripe

__all__ = ["DEFAULT_PROVIDER", "ApiRequest", "ApiSpec", "Provider", "Providers"]

# The API that the twin plays, and that a scenario means when it names no host.
DEFAULT_PROVIDER: Provider = Stripe()
BUILT_IN: list[Provider] = [DEFAULT_PROVIDER]


class Providers:
    """Finds a request's provider: a built-in one, then the user's description, then plain HTTP."""

    def __init__(self, apis: Sequence[ApiSpec] = ()) -> None:
        self.operations = {
            HOLD,
            *(operation.name for operation in (READ, MODEL, DELETE, UNCLASSIFIED)),
            *(name for provider in BUILT_IN for name in provider.operations),
            *(effect.operation for api in apis for effect in api.effects),
        }
        self.account_headers = {name for provider in BUILT_IN for name in provider.account_headers}
        self.tool_lists = ToolLists()
        self._apis = apis
        self._at = lru_cache(maxsize=256)(self._find)

    def at(self, request: Request) -> Provider:
        """By the address alone. This says who will really answer, so safety and replay go by it."""
        return self._at(request.host, request.authority)

    def describe(self, request: Request) -> ApiRequest:
        """By the dialect, which a mock at another address may share."""
        headers = {name.lower(): value for name, value in request.headers}
        for provider in BUILT_IN:
            if provider.serves(request, headers):
                return provider.describe(request, headers, self.tool_lists)
        return self.at(request).describe(request, headers, self.tool_lists)

    def read(self, exchange: Exchange) -> ApiRequest:
        """Describes a recording's next request, and learns from its answer which MCP tools only read."""
        request, answer = exchange.request, exchange.outcome.answer
        api_request = self.describe(request)
        if answer and not api_request.write and (reader := self.tool_lists.reader(request, api_request)):
            reader(answer)
        return api_request

    def key_of(self, request: Request) -> str:
        """The same as `describe(request).key`, and often much cheaper."""
        key = self.at(request).quick_key(request)
        return self.describe(request).key if key is None else key

    def _find(self, host: str, authority: str) -> Provider:
        for provider in BUILT_IN:
            if provider.owns(host):
                return provider
        apis = [api for api in self._apis if api.serves(host) or api.serves(authority)]
        return Described(apis) if apis else PlainHttp()
