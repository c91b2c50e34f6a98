"""What traffic means. Only a provider knows an API's dialect: `interface.py` says what it must tell."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache

from retrytrap.formats.mail import MAIL_HOST
from retrytrap.model.http import Request, names_host, normalise_host
from retrytrap.model.recording import HOLD, Exchange
from retrytrap.providers.described import ApiSpec, built_in
from retrytrap.providers.described.description import Description
from retrytrap.providers.described.provider import Described, Mail
from retrytrap.providers.described.spec import as_list
from retrytrap.providers.interface import Provider
from retrytrap.providers.mcp.tool_lists import ToolLists
from retrytrap.providers.model_apis import is_model_api
from retrytrap.providers.plain_http import PlainHttp
from retrytrap.providers.requests import DELETE, MODEL, READ, TELEMETRY, UNCLASSIFIED, ApiRequest
from retrytrap.providers.stripe.provider import Stripe
from retrytrap.providers.telemetry import is_known_telemetry

__all__ = ["DEFAULT_PROVIDER", "ApiRequest", "ApiSpec", "Provider", "Providers"]

# The API that the twin plays, and that a scenario means when it names no host.
DEFAULT_PROVIDER: Provider = Stripe()
BUILT_IN: list[Provider] = [DEFAULT_PROVIDER]


class Providers:
    """Finds a request's provider: one that is code, then the descriptions of its host, then plain HTTP."""

    def __init__(self, apis: Sequence[ApiSpec] = (), ignored: Sequence[str] = ()) -> None:
        self.account_headers = {name for provider in BUILT_IN for name in provider.account_headers}
        self.tool_lists = ToolLists()
        self._apis = apis
        self._ignored = ignored
        self._at = lru_cache(maxsize=256)(self._find)

    @cached_property
    def operations(self) -> set[str]:
        return {
            HOLD,
            *(operation.name for operation in (READ, MODEL, DELETE, UNCLASSIFIED)),
            *(name for provider in BUILT_IN for name in provider.operations),
            *(name for api in built_in.texts() for name in built_in.operations_of(api)),
            *(effect.operation for api in self._apis for effect in api.effects),
        }

    @property
    def described_hosts(self) -> list[str]:
        """Patterns for those that have effects, less any that names a port or could be any host."""
        ours = (host for api in built_in.texts() for host in built_in.hosts_of(api))
        own = (normalise_host(host) for api in self._apis if api.effects for host in as_list(api.host))
        return [host for host in (*ours, *own) if ":" not in host and "." in host]

    def at(self, request: Request) -> Provider:
        """By the address alone. This says who will really answer, so safety and replay go by it."""
        return self._at(request.host, request.port)

    def is_telemetry(self, request: Request) -> bool:
        """By the user's word, or else by what we know of a host that nothing describes."""
        if (provider := self._at(request.host, request.port)) is DEFAULT_PROVIDER:
            return False
        if self._ignored and names_host(self._ignored, request):
            return True
        return type(provider) is PlainHttp and is_known_telemetry(request)

    def asks_a_model(self, request: Request) -> bool:
        """A model's host may take traces too."""
        return is_model_api(request) and not self.is_telemetry(request)

    def describe(self, request: Request) -> ApiRequest:
        """By the dialect, which a mock at another address may share."""
        at = self._at(request.host, request.port)
        if at is not DEFAULT_PROVIDER and self.is_telemetry(request):
            return ApiRequest(
                provider=at,
                operation=TELEMETRY,
                api=request.host,
                method=request.method,
                path=request.path,
                params={},
            )
        headers = {name.lower(): value for name, value in request.headers}
        for provider in BUILT_IN:
            if provider is at or provider.serves(request, headers):
                return provider.describe(request, headers, self.tool_lists)
        return at.describe(request, headers, self.tool_lists)

    def read(self, exchange: Exchange) -> ApiRequest:
        """Describes a recording's next request, and learns from its answer what MCP tools do."""
        request, answer = exchange.request, exchange.outcome.answer
        api_request = self.describe(request)
        if answer and not api_request.write and (reader := self.tool_lists.reader(request, api_request)):
            reader(answer)
        return api_request

    def judged(self, exchanges: Iterable[Exchange]) -> Iterator[Exchange]:
        """All but the telemetry."""
        return (exchange for exchange in exchanges if not self.is_telemetry(exchange.request))

    def learn_tools(self, exchanges: Iterable[Exchange]) -> None:
        """Ahead of reading them in order, since a client may list the tools only after it has called one."""
        for exchange in exchanges:
            if b"tools/list" in exchange.request.body or "event-stream" in exchange.request.header("accept"):
                self.read(exchange)

    def key_of(self, request: Request) -> str:
        """The same as `describe(request).key`, and often much cheaper."""
        key = self.at(request).quick_key(request)
        return self.describe(request).key if key is None else key

    def _find(self, host: str, port: int | None) -> Provider:
        for provider in BUILT_IN:
            if provider.owns(host):
                return provider
        authority = Request(method="", host=host, port=port, path="").authority
        own = [api for api in self._apis if api.serves(host) or api.serves(authority)]
        ours = built_in.built_in_for(host)
        return (
            (Mail if host == MAIL_HOST else Described)(Description(ours, own)) if ours or own else PlainHttp()
        )
