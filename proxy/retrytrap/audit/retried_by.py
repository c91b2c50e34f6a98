"""Who made the later of two calls."""

from typing import Literal, NamedTuple

from retrytrap.audit.attempts import Feedback
from retrytrap.audit.calls import Call
from retrytrap.audit.repeats import Relation
from retrytrap.audit.rounds import Rounds
from retrytrap.llm.tool_calls import Origin, origin_of
from retrytrap.model.findings import RetriedBy
from retrytrap.model.recording import Recording
from retrytrap.providers import Providers
from retrytrap.providers.model_apis import is_numbered_retry
from retrytrap.providers.operations import MODEL

_MOST_BETWEEN = 200

# How a model's tool came to run twice.
ToolRetry = Literal["", "called-again", "key-from-call", "retry-policy", "checkpoint", "started-over"]


class Retry(NamedTuple):
    by: RetriedBy = ""  # empty if it cannot be told
    tool: str = ""
    how: ToolRetry = ""


def retry_of(first: Call, later: Call, recording: Recording, rounds: Rounds, providers: Providers) -> Retry:
    """Both are of this recording."""
    by, retry = _retried_by(first, later, recording, rounds, providers), later.attempts[0]
    one, other = (
        origin_of(recording.exchanges, each.position, providers) for each in (first.attempts[0], retry)
    )
    if not one or not other:
        return Retry(by, known.call.name if (known := other or one) else "")
    by, how = _of_tool(by, one, other)
    if one.identity != other.identity and one.gave_key(first.main.key) and other.gave_key(retry.key):
        how = "key-from-call"
    return Retry(by, other.call.name, how)


def _of_tool(by: RetriedBy, one: Origin, other: Origin) -> tuple[RetriedBy, ToolRetry]:
    if one.identity == other.identity:
        return (
            (by, "checkpoint") if by == "restart" else (by, "") if by == "sdk" else ("code", "retry-policy")
        )
    if by in ("restart", "copy", "redelivery", ""):
        return by, ""
    # The shim sees one call into a library where a framework runs the whole loop, so "sdk" may be the model.
    return ("code", "started-over") if one.is_asked_like(other) else ("model", "called-again")


def _retried_by(
    first: Call, later: Call, recording: Recording, rounds: Rounds, providers: Providers
) -> RetriedBy:
    retry = later.attempts[0]
    if retry.redelivered or rounds.between(first.started, later.started) is Relation.REDELIVERED:
        return "redelivery"
    before = [attempt for attempt in first.attempts if attempt.started <= retry.started][-1]
    exchange = recording.exchanges[retry.position]
    if rounds.is_relaunch(first.started, retry.started):
        return "restart"
    invocation = exchange.site.invocation if exchange.site else 0
    earlier = recording.exchanges[before.position].site
    by_library = is_numbered_retry(exchange.request) or (earlier and earlier.invocation == invocation > 0)
    if by_library and before.feedback is not Feedback.SUCCESS and before.ended <= retry.started:
        return "sdk"
    if rounds.copied:
        return "" if first.doubted else "copy"
    between = recording.exchanges[max(before.position, retry.position - _MOST_BETWEEN) : retry.position]
    if any(providers.describe(each.request).operation is MODEL for each in between):
        return "model"
    # An SDK keeps its key when it retries. Without our launches, a restart looks the same.
    has_new_key = retry.key != before.key
    return "code" if rounds.exits and (invocation or has_new_key) else ""
