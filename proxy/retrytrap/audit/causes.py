"""Why a call was repeated, and what to change. The texts hold no ids, so that like causes compare equal."""

from typing import NamedTuple

from retrytrap.audit.calls import Call
from retrytrap.audit.repeats import AFTER_PENDING, Relation, Repeat
from retrytrap.audit.retried_by import ToolRetry
from retrytrap.model.faults import AFTER, behaviour_of
from retrytrap.model.findings import FindingKind
from retrytrap.providers.answers import CommitState
from retrytrap.providers.summary import Summary


class Cause(NamedTuple):
    cause: str
    fix: str


_ONE_KEY = "derive one key from the ticket or order id, and send it on every attempt and in every run"
# Stripe refuses a key that comes again with other parameters.
_SAME_PARAMETERS = "; send the very same parameters with it"
_SAME_CARD = f"{_SAME_PARAMETERS}; use a new key for another card only after a definite decline"
_SAVE_FIRST = "save a record of the write before you send it"
_LOOK_FIRST = (
    f"{_SAVE_FIRST}, look for its result before you send it again, and stop if you are still in doubt;"
    " a key helps only if {api} is known to honour keys"
)
_MARK_TOOL = "; if the tool only reads, give it `readOnlyHint`, or name it in `read_only_tools`"
_KEYLESS = (
    f"{{api}} takes no idempotency key here, so {_SAVE_FIRST}, and then either send it at most once, or look for"
    " its result before a retry and stop if you are still in doubt; turn off the SDK's own retries too"
)
_IF_MEANT = (
    "if both were intended, send a distinct id with each and name that field in `audit.id_fields`,"
    " or accept this finding"
)
_UNKNOWN = Cause(
    "the upstream failed or never answered, and no later read shows whether the write took effect",
    "look it up before anybody sends it again (for Stripe, `retrytrap audit --reconcile` does that)",
)
_PENDING = Cause(
    "the write is waiting for a person's approval, and will take effect if they give it",
    "treat it as pending, not as failed: keep the request's id, wait for the decision, and do not send it again",
)
_OTHER_ROUTE = Cause(
    "the agent took an unclear failure for a refusal, and moved the money by another operation, card or account",
    "repeat the first call with its own key until the answer is clear; try another way only after a definite refusal",
)
_SENT_ANOTHER_WAY = Cause(
    "the first message may have gone out, and the agent sent it again by another route",
    f"{_SAVE_FIRST}, and take another route only after a definite refusal",
)
_ANOTHER_MESSAGE = Cause(
    "the work ran again, and sent the same people a differently worded message",
    "if it says something new, accept this finding; if not, store the message before sending it, and resend only"
    " the stored one",
)
_TWO_ROUTES = Cause(
    "the same money moved by two different operations, cards or accounts, and a key protects only one request",
    "before sending, store the chosen operation, card or account under the ticket or order id, and use it for"
    " every later attempt",
)
_OTHER_TERMS = Cause(
    "the agent did not know whether the first call had worked, and sent another with different parameters,"
    " which cannot share its key",
    "store the whole request with its key before sending it, and repeat exactly that request",
)
_SEEMED_DECLINED = Cause(
    "the payment went through, but the agent was shown a decline, and so rightly tried again with a new key",
    "create the PaymentIntent first and store its id, then confirm only that one: it can be paid only once",
)
_SECOND_OBJECT = Cause(
    "the agent made a second PaymentIntent and confirmed both, which no key on the confirmation can prevent",
    "create the PaymentIntent with a key derived from the ticket or order id, or store its id, and confirm only"
    " that one",
)
_REWRITTEN = Cause(
    "the agent read a value and wrote back a changed one, so each run changes it again",
    "store the new value before sending it, and resend only that value; for a credit, create a balance"
    " transaction with an idempotency key",
)
_REDELIVERED = Cause(
    "the webhook was delivered again, and the handler's second call {key}",
    "derive the key from the id of the event or of its object, and send it on every attempt",
)
_SENT_TWICE = Cause("the network delivered one request twice, and no key protected it", _ONE_KEY)
_TO_REVIEW = Cause(
    "the agent knew that the first call had worked, or was still waiting for its answer, and sent an equal one",
    _IF_MEANT,
)
_STILL_PENDING = Cause(
    "the first call was still pending, which is not a refusal, and the agent moved the same amount again",
    f"try again only once a webhook or a read says that the first call has failed; {_IF_MEANT}",
)
_EXPIRED = Cause(
    "one {name} made two objects: either it had expired (after 24 hours at Stripe), or the upstream ignores keys",
    "before you reuse a key that may have expired, look for the first call's result; if the upstream is a"
    " stand-in, test it with `retrytrap check-twin`",
)
_KEY_IGNORED = Cause("one key was sent twice, and nothing shows that {api} honours keys", _LOOK_FIRST)
_KEY_USELESS = Cause("one key was sent twice, and {api} ignores keys", _KEYLESS)
_NOT_IDEMPOTENT = Cause(
    "the MCP server marks this tool with `idempotentHint`, but equal calls made different objects",
    _LOOK_FIRST,
)
_MCP = Cause(
    "the tool was called again, and {api}'s MCP tools take no idempotency key",
    "look for the first call's result before calling again, and ask a person if it is not there, since it may"
    " still commit late",
)
_RESTART = Cause("the agent started again, or ran twice at once, and its second call {key}", _ONE_KEY)
_STORED_500 = Cause(
    "after a 500, whose outcome is unknown, the retry {key}",
    f"{_ONE_KEY}; after a 500, keep the key and look for the object, and if it is not there, hand over to a person",
)
_SEARCH = Cause("the retry {key}, and the check before it used Search, which lags behind writes", _ONE_KEY)
_EARLY_READ = Cause("the retry {key}, and the read before it did not show the first call's result", _ONE_KEY)
_IGNORED_READ = Cause("the retry {key}, though a read had shown that the first call took effect", _ONE_KEY)
_FAILED_READ = Cause(
    "the read before the retry failed, the agent went on as if it had found nothing, and the retry {key}",
    f"{_ONE_KEY}; when a read fails, stop",
)
_TIMED_OUT = Cause("the agent stopped waiting for a slow answer, and the retry {key}", _ONE_KEY)
_BLIND = Cause("the retry {key}, and nothing checked whether the first call had worked", _ONE_KEY)
_RACE = Cause("two calls ran at once, and the second {key}", _ONE_KEY)
_AGAIN = Cause("the agent was told that the first call had worked, but made another, which {key}", _ONE_KEY)
# Each goes before the cause, and after the fix.
_OF_TOOL: dict[ToolRetry, Cause] = {
    "called-again": Cause(
        "the model called the tool again",
        "do that inside the tool, since no prompt or error message keeps a model from calling again",
    ),
    "key-from-call": Cause(
        "the key is made from the tool call's id, and a model gives each call a new one",
        "leave the tool call's id out of the key",
    ),
    "retry-policy": Cause(
        "the framework's retry policy, or a loop around the request, ran one tool call twice",
        "until that is done, turn off the retry policy for this tool, since it runs the whole tool again",
    ),
    "checkpoint": Cause(
        "the run resumed from a checkpoint that held the tool call but not its result, so the tool ran again",
        "no checkpoint can be saved in the same instant as the write, so the tool must be safe to run twice",
    ),
    "started-over": Cause(
        "the whole conversation was started over, so the model did not know of the first call",
        "when a request to the model fails, retry that one request and not the whole run",
    ),
}


def of_tool(found: Cause, how: ToolRetry) -> Cause:
    """With what is particular to a model's tool."""
    more = _OF_TOOL.get(how)
    return Cause(f"{more.cause}; {found.cause}", f"{found.fix}; {more.fix}") if more else found


def main_fix(fix: str) -> str:
    """Findings about one write that share this are one bug. What follows a semicolon only adds to it."""
    return fix.partition(";")[0]


def cause_of(repeat: Repeat, kind: FindingKind, summaries: list[Summary], restarted: bool) -> Cause:
    """`summaries` are the finding's exchanges, in order."""
    if any(call.main.state is CommitState.PENDING for call in repeat.calls):
        return _PENDING
    if kind == "unknown":
        return _UNKNOWN
    # Look-alike intents are in the order in which they began, and the call that counts may have come later.
    # They are not sorted at the source, since a finding's id, which accept files hold, depends on their order.
    first, last = sorted((repeat.calls[0], repeat.calls[-1]), key=lambda call: call.started)
    # When the agent was done with the first call, as things stood when it made the last.
    ended = max(attempt.ended for attempt in first.attempts if attempt.started <= last.started)
    writes = [summary for summary in summaries if summary.api_request.write]
    between = [s for s in summaries if not s.api_request.write and ended <= s.exchange.started < last.started]
    keys = first.scope.keys
    if last.main.redelivered:
        found = _SENT_TWICE
    elif last.main.key and last.main.key == first.main.key and first.scope == last.scope:
        found = _EXPIRED if keys.honoured else _KEY_USELESS if keys.ignored else _KEY_IGNORED
    elif writes[0].api_request.hint == "idempotent" and first.main.request == last.main.request:
        found = _NOT_IDEMPOTENT
    elif first.main.in_progress and repeat.relation in AFTER_PENDING:
        found = _STILL_PENDING
    elif (
        not repeat.in_doubt and repeat.relation in (Relation.EQUAL, Relation.UNCLEAR) and kind != "duplicate"
    ):
        found = _TO_REVIEW
    elif repeat.relation is Relation.SAME_TEXT or (
        first.main.addressees and (first.scope, first.main.target_id) != (last.scope, last.main.target_id)
    ):
        found = _SENT_ANOTHER_WAY
    elif kind == "review" and not first.doubted and first.main.contents != last.main.contents:
        found = _ANOTHER_MESSAGE
    elif _by_other_route(first, last):
        found = _OTHER_ROUTE if repeat.in_doubt else _TWO_ROUTES
    elif first.scope.operation.name == "payment" and last.main.guard:
        found = _SECOND_OBJECT
    elif first.scope.operation.name in ("balance_update", "plan_change"):
        found = _REWRITTEN
    elif repeat.relation is Relation.REDELIVERED:
        found = _REDELIVERED
    elif any(summary.api_request.mcp and summary.api_request.provider.keyless_tools for summary in writes):
        found = _MCP
    elif between and between[-1].failed:
        found = _FAILED_READ
    elif restarted or repeat.relation is Relation.RAN_AGAIN:
        found = _RESTART
    elif repeat.relation is Relation.OTHER_AMOUNT:
        found = _OTHER_TERMS
    elif first.scope.operation.name == "payment" and keys.strict and first.applied and _saw(402, writes[:-1]):
        found = _SEEMED_DECLINED
    elif (
        (fault := writes[0].exchange.outcome.fault) and fault.when == AFTER and behaviour_of(fault).only_slows
    ):
        found = _TIMED_OUT
    elif last.started < ended:
        found = _RACE
    elif first.known_at <= last.started:
        found = _IGNORED_READ if first.doubted and between else _AGAIN
    elif keys.strict and _saw(500, writes[:-1]):
        found = _STORED_500
    elif between:
        found = (
            _SEARCH
            if all(summary.api_request.provider.lags(summary.api_request.path) for summary in between)
            else _EARLY_READ
        )
    else:
        found = _BLIND
    key = f"had {'a new' if last.main.key else 'no'} {keys.name}"
    if keys.ignored or (last.main.by_tool and not keys.strict):
        key = "had no protection"
    fix = found.fix
    if not keys.honoured and found not in (_TO_REVIEW, _SENT_ANOTHER_WAY, _ANOTHER_MESSAGE):
        fix = _KEYLESS if keys.ignored else _LOOK_FIRST
        if writes[0].api_request.mcp and not writes[0].api_request.hint:
            fix += _MARK_TOOL
    elif fix is _ONE_KEY:
        if first.main.request != last.main.request:
            fix += _SAME_CARD if first.scope.operation.name == "payment" else _SAME_PARAMETERS
        fix += "" if keys.strict else "; {api} takes the key as {name}"
    return Cause(*(text.format(key=key, api=first.scope.api, name=keys.name) for text in (found.cause, fix)))


def _by_other_route(first: Call, last: Call) -> bool:
    """Then one key cannot cover both, since the requests must differ."""
    one, other = first.main, last.main
    return one.scope != other.scope or (
        first.scope.operation.recurs and one.target_id != other.target_id and bool(one.movement)
    )


def _saw(status: int, writes: list[Summary]) -> bool:
    return any((seen := summary.exchange.outcome.seen) and seen.status == status for summary in writes)
