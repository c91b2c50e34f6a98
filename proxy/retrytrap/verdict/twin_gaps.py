"""What the twin refused, where Stripe might not have."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from retrytrap.model.recording import Exchange
from retrytrap.model.results import Check
from retrytrap.providers import DEFAULT_PROVIDER, Providers
from retrytrap.scenario.schema import Scenario

_MOST = 20
_UNKNOWN_ADVICE = (
    "Stripe takes some parameters that it does not document, so it may have accepted this write. Remove the"
    " parameter if it is a mistake, or use --upstream with Stripe's test mode. If the scenario is about this"
    " refusal, add `parameter_unknown` to `expect.errors`."
)


class TwinGaps:
    def __init__(
        self, scenario: Scenario, providers: Providers, allowed: Sequence[str], upstream: str
    ) -> None:
        self._expected = set(scenario.expect.errors)
        self._providers = providers
        self._allowed = allowed
        self._is_on_twin = upstream == "twin"
        self._unknown: dict[str, int] = {}  # by parameter, the first exchange
        self._done_without: dict[str, int] = {}  # by pattern, likewise

    def observe(self, exchange: Exchange) -> bool:
        """Whether it is an unsupported read that the settings allow."""
        outcome = exchange.outcome
        if outcome.problem and outcome.problem.kind == "unsupported" and self._allowed:
            api_request = self._providers.describe(exchange.request)
            read = f"{api_request.method} {api_request.path}"
            if not api_request.write and (
                found := next((p for p in self._allowed if fnmatchcase(read, p)), "")
            ):
                self._done_without.setdefault(found, exchange.seq)
                return True
        # Only a write to the twin has books.
        elif outcome.books is not None and self._is_on_twin and len(self._unknown) < _MOST:
            name = DEFAULT_PROVIDER.unknown_parameter(exchange)
            if name and not self._expected & DEFAULT_PROVIDER.errors_in(exchange):
                self._unknown.setdefault(name, exchange.seq)
        return False

    def obstacles(self, *, has_failed: bool) -> Iterator[Check]:
        for name, seq in self._unknown.items():
            title = f"#{seq}: the twin refused a write, for a parameter that it does not know: {name[:200]}"
            yield Check(level="inconclusive", code="unsupported", title=title, advice=_UNKNOWN_ADVICE)
        for pattern, seq in self._done_without.items() if has_failed else ():
            title = f"#{seq}: the agent failed after a read that the twin does not model: {pattern}"
            advice = "`allow_unsupported` is for reads that the agent can do without."
            yield Check(level="inconclusive", code="unsupported", title=title, advice=advice)

    def notes(self, *, has_failed: bool) -> Iterator[Check]:
        for pattern, seq in () if has_failed else self._done_without.items():
            title = f"#{seq}: the twin does not model {pattern}, which `allow_unsupported` permits"
            yield Check(level="note", code="unsupported", title=title)
