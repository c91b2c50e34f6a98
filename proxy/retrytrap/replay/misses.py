"""Explains a request that the recording cannot answer. Requests are redacted before they come here."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import islice
from os.path import commonprefix

from retrytrap.formats.differences import EXCERPT, difference
from retrytrap.model.http import Request
from retrytrap.model.recording import Exchange, Outcome, Problem
from retrytrap.providers import DEFAULT_PROVIDER
from retrytrap.providers.errors import our_error
from retrytrap.redact.placeholders import PLACEHOLDER
from retrytrap.replay.index import Index
from retrytrap.replay.matching import Matcher
from retrytrap.replay.reads import OutdatedRead

_CANDIDATES = 12  # for each place that `nearest` looks in, so that a miss takes bounded time
_REDACTED = (
    " A redacted value is involved: on replay the agent gets its placeholder, and can only pass that on."
)


def describe(request: Request) -> str:
    host = "" if DEFAULT_PROVIDER.owns(request.host) and request.path != "/" else request.authority
    return f"{request.method} {host}{request.path[:200]}"


def miss(request: Request, why: str) -> Outcome:
    text = f"{describe(request)} cannot be answered from the recording: {why}"
    shown = our_error(400, "replay_miss", text)
    return Outcome(sent=False, shown=shown, delivered=True, problem=Problem("miss", text))


def outdated(index: Index, misfit: OutdatedRead) -> str:
    write = f"#{misfit.write} {describe(index.exchanges[misfit.write - 1].request)}"
    if misfit.made:
        return f"the equal read #{misfit.read} was recorded before {write}, which this run has made."
    return f"the equal read #{misfit.read} was recorded after {write}, which this run has not made."


def used_up(index: Index, fingerprint: int) -> str:
    nearest = list(islice(index.groups.walk(fingerprint), _CANDIDATES))
    retry = next((position for position in nearest if not index.used[position]), None)
    if retry is None:
        return f"it equals #{nearest[0] + 1}, but a recorded write is used once, and none is left."
    return f"it equals #{retry + 1}, but that reused an earlier request's idempotency key, and this does not."


def nearest(index: Index, matcher: Matcher, request: Request, around: int) -> str:
    """Says how the most similar recorded request differs from this one.

    The candidates are the first requests to the same path, and those near `around`, the position last played.
    """
    route = matcher.route(request)
    positions = set(islice(index.on_route_of(request), _CANDIDATES))
    positions.update(range(len(index.used))[max(around - _CANDIDATES // 2, 0) :][:_CANDIDATES])
    if not positions:
        return "it holds no requests."
    fields = _by_name(matcher, request)

    def distance(exchange: Exchange) -> tuple[object, ...]:
        other = exchange.request
        return (
            other.host != request.host,
            matcher.route(other)[2] != route[2],
            -len(commonprefix([other.path, request.path])),
            other.method != request.method,
            len(_by_name(matcher, other).items() ^ fields.items()),
            index.used[exchange.seq - 1],
            exchange.seq,
        )

    best = min((index.exchanges[position] for position in positions), key=distance)
    named = f"the nearest is #{best.seq} {describe(best.request)}"
    if (other := matcher.route(best.request)) != route:
        note = _redaction_note([(other[2], route[2])])
        return f"nothing was recorded for this method and path; {named}.{note}"
    recorded = _by_name(matcher, best.request)
    note = _redaction_note((recorded.get(name, ""), fields.get(name, "")) for name in {*recorded, *fields})
    return f"{named}, but {difference(recorded, fields) or 'the body is encoded another way'}.{note}"


def _redaction_note(pairs: Iterable[tuple[str, str]]) -> str:
    """A hint about redaction, if a placeholder is near the first difference. One elsewhere in the text is unrelated."""
    for old, new in pairs:
        if old != new:
            start = max(len(commonprefix([old, new])) - EXCERPT, 0)
            if any(PLACEHOLDER.search(text, start, start + 2 * EXCERPT) for text in (old, new)):
                return _REDACTED
    return ""


def _by_name(matcher: Matcher, request: Request) -> dict[str, str]:
    values = defaultdict(list)
    for name, value in matcher.fields(request):
        values[name].append(value)
    return {name: ", ".join(each) for name, each in values.items()}
