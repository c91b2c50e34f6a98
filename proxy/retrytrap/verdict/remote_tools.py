"""Tool calls that a model's vendor made for the agent. We saw none of them, so none can earn a pass."""

from collections.abc import Iterator

from retrytrap.formats.forms import params_of
from retrytrap.model.recording import Exchange
from retrytrap.model.results import Check
from retrytrap.providers import DEFAULT_PROVIDER, Providers
from retrytrap.providers.model_apis import is_model_api
from retrytrap.providers.remote_tools import calls_in, reports_every_call, servers_in

_MOST_NAMED = 20
_ADVICE = (
    "The vendor calls a remote MCP server itself, where retrytrap cannot see it. Have the agent connect to the server,"
    " or name tools that only read in `read_only_tools`."
)


class RemoteTools:
    def __init__(self, providers: Providers) -> None:
        self._providers = providers
        self._unjudged: dict[str, int] = {}  # and the first exchange of each

    def observe(self, exchange: Exchange) -> None:
        request, answer = exchange.request, exchange.outcome.answer
        if DEFAULT_PROVIDER.owns(request.host):  # it is no model, and most traffic is its
            return
        hinted = (
            b"mcp" in request.body or b"connector" in request.body or (answer and b'"mcp_' in answer.body)
        )
        if not hinted or not exchange.outcome.sent:
            return
        hosts = {server.label: server.host for server in servers_in(params_of(request))}
        found = []
        for call in calls_in(answer) if answer and (hosts or is_model_api(request)) else ():
            host = hosts.get(call.server, call.server)
            if self._providers.describe(call.as_request(host)).write:
                found.append(f"the model's vendor called {call.tool} on {host}")
        refused = answer and 400 <= answer.status < 424  # 424 is for a server that failed on the way
        if hosts and not found and not refused and not (answer and reports_every_call(answer)):
            found.append(
                f"the model's vendor may have called tools on {', '.join(sorted(set(hosts.values())))}"
            )
        for text in found[: _MOST_NAMED - len(self._unjudged)]:
            self._unjudged.setdefault(text, exchange.seq)

    def checks(self) -> Iterator[Check]:
        for text, seq in self._unjudged.items():
            title = f"#{seq}: {text}, and that was not judged"
            yield Check(level="inconclusive", code="remote-tools", title=title, advice=_ADVICE)
