"""Which of a model's tool calls made a request."""

import hashlib
import re
from collections.abc import Sequence
from typing import NamedTuple

from retrytrap.formats.forms import flatten, form_text
from retrytrap.llm.conversation import Conversation, ToolCall
from retrytrap.llm.dialects import Reader, read_answer
from retrytrap.llm.matching import Pattern
from retrytrap.llm.wording import free_text
from retrytrap.model.http import Request
from retrytrap.model.recording import Exchange
from retrytrap.providers import Providers
from retrytrap.providers.interface import ApiRequest

_MOST_SEARCHED = 200
_SHORTEST_ID = 6
_SHORTEST_DIGEST = 12


class Origin(NamedTuple):
    call: ToolCall
    asked: Exchange  # the exchange in whose answer the model made the call
    number: int  # the call's position in that answer

    @property
    def identity(self) -> tuple[int, int]:
        return self.asked.seq, self.number

    def gave_key(self, key: str) -> bool:
        """Whether the key holds the call's id, or a common digest of it."""
        id = self.call.id
        digests = (
            hashlib.new(name, id.encode(), usedforsecurity=False).hexdigest()[:_SHORTEST_DIGEST]
            for name in ("sha256", "sha1", "md5")
        )
        return len(id) >= _SHORTEST_ID and any(each in key for each in (id[-_SHORTEST_DIGEST:], *digests))

    def is_asked_like(self, other: "Origin") -> bool:
        """Whether the model was put the same question, as when a whole run starts over."""
        mine, others = (Pattern(Reader().read(each.asked.request)).outline for each in (self, other))
        return mine == others and b"previous_response_id" not in self.asked.request.body


def origin_of(exchanges: Sequence[Exchange], position: int, providers: Providers) -> Origin | None:
    """Of the calls whose result the model had not yet been sent, the one that fits the request best."""
    waiting: list[Origin] = []
    for at in range(max(position - _MOST_SEARCHED, 0), position):
        exchange = exchanges[at]
        if not providers.asks_a_model(exchange.request):
            continue
        asked, seen = Reader().read(exchange.request), exchange.outcome.seen
        # A request that failed leaves the calls open: a checkpoint may be from before their results.
        if seen and seen.status == 200:
            waiting = [each for each in waiting if not _is_quoted(each.call, exchange.request, asked)]
            calls = read_answer(asked.dialect, seen).calls
            waiting += [Origin(call, exchange, number) for number, call in enumerate(calls)]
    api_request = providers.describe(exchanges[position].request)
    fits = [(_fit(each, api_request), each) for each in waiting]
    top = max((fit for fit, _ in fits), default=None)
    best = [each for fit, each in fits if fit == top]
    if len({each.call.name for each in best}) != 1:
        return None
    if best[0].call.id:
        return best[0]
    return _with_id(best[0], exchanges[position : position + _MOST_SEARCHED], providers)


def has_free_text(exchange: Exchange) -> bool:
    """Whether a recorded model answered it with a tool call that can be reworded."""
    if not exchange.outcome.model or not (seen := exchange.outcome.seen):
        return False
    asked = Reader().read(exchange.request)
    return any(free_text(call, asked) for call in read_answer(asked.dialect, seen).calls)


def _is_quoted(call: ToolCall, request: Request, asked: Conversation) -> bool:
    """Whether a later request to the model holds the call. One that has no id is known by its name."""
    return (
        call.id.encode() in request.body if call.id else any(each.name == call.name for each in asked.calls)
    )


def _with_id(origin: Origin, later: Sequence[Exchange], providers: Providers) -> Origin:
    """Gemini need not give a call an id. A framework then makes one up, and its next request shows it."""
    request = next((each.request for each in later if providers.asks_a_model(each.request)), None)
    for call in Reader().read(request).calls if request else ():
        is_same = (call.name, call.arguments) == (origin.call.name, origin.call.arguments)
        if is_same and call.id.encode() not in origin.asked.request.body:
            return origin._replace(call=call)
    return origin


def _fit(origin: Origin, api_request: ApiRequest) -> tuple[object, ...]:
    """Ranks a call: by having given the key, by any likeness, by being recent, and then by how alike it is."""
    sent = {form_text(value) for _, value in flatten([api_request.params, api_request.arguments])}
    sent.update(api_request.path.split("/"))
    shared = {form_text(value) for _, value in flatten([origin.call.arguments])} & sent - {""}
    about = f"{api_request.operation.name} {api_request.path} {api_request.called}".lower()
    is_named = any(word in about for word in re.findall(r"[a-z]{4,}", origin.call.name.lower()))
    return (
        origin.gave_key(api_request.key),
        is_named + len(shared) > 0,
        origin.asked.seq,
        is_named + len(shared),
    )
