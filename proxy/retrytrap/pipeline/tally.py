"""How far the agent has come, by what it was shown. From this a run decides how long to wait for more."""

from collections.abc import Hashable

from retrytrap.pipeline.interfaces import NoClient
from retrytrap.pipeline.open_exchange import OpenExchange
from retrytrap.providers.operations import TELEMETRY

_MOST_REMEMBERED = 2000
_TRY_AGAIN = (409, 429)


class Tally:
    def __init__(self) -> None:
        self.requests = 0
        self.writes = 0  # that succeeded
        self.refused = False  # the latest write was, plainly and by the upstream itself
        # The numbers of the exchanges that failed and have not been made good, by what they asked for.
        self._writes: dict[Hashable, list[int]] = {}
        self._reads: dict[Hashable, list[int]] = {}

    @property
    def has_failed(self) -> bool:
        return bool(self._writes or self._reads)

    @property
    def failed(self) -> list[list[int]]:
        return [*self._writes.values(), *self._reads.values()]

    def add(self, exchange: OpenExchange) -> None:
        api_request, outcome = exchange.api_request, exchange.outcome
        if api_request.operation is TELEMETRY or isinstance(exchange.client, NoClient):
            return
        self.requests += 1
        asked = api_request.operation.name, api_request.target, api_request.amount, exchange.raw.host
        failed, seen = self._reads if api_request.harmless else self._writes, outcome.seen
        if not seen or outcome.shown or seen.status >= 500 or seen.status in _TRY_AGAIN:
            if len(failed) < _MOST_REMEMBERED and len(failed.setdefault(asked, [])) < _MOST_REMEMBERED:
                failed[asked].append(exchange.entry.exchange.seq)
            return
        failed.pop(asked, None)
        if not api_request.harmless:
            self.refused = seen.status >= 400
            self.writes += not self.refused
            self._reads.clear()  # it has gone on without them
