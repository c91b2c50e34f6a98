"""Why a call was repeated, and what to change. The texts hold no ids, so that like causes compare equal."""

from typing import NamedTuple

from retrytrap.audit.intents import Relation, Repeat
from retrytrap.model.findings import FindingKind
from retrytrap.providers.summary import Summary


class Cause(NamedTuple):
    cause: str
    fix: str


_ONE_KEY = "derive one key from the ticket and send it on every attempt"
UNKNOWN = Cause(
    "the upstream failed or never answered, and no later read shows what became of the write",
    "look it up (for Stripe, `retrytrap audit --reconcile` does) before anybody sends it again",
)
_TO_REVIEW = Cause(
    "the agent knew of the first, or was still waiting for it, and sent an equal one",
    "if each was meant, give each a metadata field named in `audit.id_fields`, or accept this finding",
)
_EXPIRED = Cause(
    "one Idempotency-Key made two objects: it had expired (after 24 hours at Stripe), or the upstream ignores keys",
    "look for the first before sending a key that may be old; try a stand-in with `retrytrap check-twin`",
)
_MCP = Cause(
    "the tool was called again, and {api}'s MCP tools take no idempotency key: that is the API's limit",
    "read first and, when still in doubt, stop and ask a person: a read cannot beat a late commit",
)
_RESTART = Cause(
    "the agent started again and {key}",
    "derive the key from the ticket, not from the clock or the process, so that every run sends the same one",
)
_STORED_500 = Cause(
    "after a 500, whose outcome is unknown, the retry {key}",
    "keep the key after a 500, and look for the object; if it is not there, hand over to a person",
)
_SEARCH = Cause("the retry {key}, and the check before it used Search, which lags", _ONE_KEY)
_EARLY_READ = Cause("the retry {key}, and the read before it did not show the first", _ONE_KEY)
_IGNORED_READ = Cause("the retry {key}, though a read had shown the first", _ONE_KEY)
_BLIND = Cause("the retry {key}, and nothing was read in between", _ONE_KEY)
_RACE = Cause("two calls ran at once, and the second {key}", _ONE_KEY)
_AGAIN = Cause("the agent was told that the first had worked, but called again and {key}", _ONE_KEY)


def cause_of(repeat: Repeat, kind: FindingKind, summaries: list[Summary], restarted: bool) -> Cause:
    """`summaries` are the finding's exchanges, in order."""
    # Look-alike intents are in the order in which they began, and the call that counts may have come later.
    # They are not sorted at the source, since a finding's id, which accept files hold, depends on their order.
    first, last = sorted((repeat.calls[0], repeat.calls[-1]), key=lambda call: call.started)
    # When the agent was done with the first call, as things stood when it made the last.
    ended = max(attempt.ended for attempt in first.attempts if attempt.started <= last.started)
    writes = [summary for summary in summaries if summary.api_request.write]
    between = [s for s in summaries if not s.api_request.write and ended <= s.exchange.started < last.started]
    if last.main.key and last.main.key == first.main.key:
        found = _EXPIRED
    elif not repeat.in_doubt and repeat.relation is Relation.EQUAL and kind != "duplicate":
        found = _TO_REVIEW
    elif any(summary.api_request.mcp and summary.api_request.provider.keyless_tools for summary in writes):
        found = _MCP
    elif restarted:
        found = _RESTART
    elif last.started < ended:
        found = _RACE
    elif first.known_at <= last.started:
        found = _IGNORED_READ if first.doubted and between else _AGAIN
    elif any(
        summary.exchange.outcome.seen and summary.exchange.outcome.seen.status == 500
        for summary in writes[:-1]
    ):
        found = _STORED_500
    elif between:
        found = (
            _SEARCH
            if all(summary.api_request.provider.lags(summary.api_request.path) for summary in between)
            else _EARLY_READ
        )
    else:
        found = _BLIND
    key = "had a new Idempotency-Key" if last.main.key else "had no Idempotency-Key"
    return found._replace(cause=found.cause.format(key=key, api=writes[-1].api_request.api))
