"""Who made the later of two calls."""

from retrytrap.audit.attempts import Feedback
from retrytrap.audit.calls import Call
from retrytrap.audit.repeats import Relation
from retrytrap.audit.rounds import Rounds
from retrytrap.model.findings import RetriedBy
from retrytrap.model.recording import Recording
from retrytrap.providers.model_apis import is_model_api, is_numbered_retry

_MOST_BETWEEN = 200


def retried_by(first: Call, later: Call, recording: Recording, rounds: Rounds) -> RetriedBy:
    """Both are of this recording. Empty if it cannot be told."""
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
    if any(is_model_api(each.request) for each in between):
        return "model"
    # An SDK keeps its key when it retries. Without our launches, a restart looks the same.
    has_new_key = retry.key != before.key
    return "code" if rounds.exits and (invocation or has_new_key) else ""
