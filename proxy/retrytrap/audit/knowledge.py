"""What the agent knew: when it came to doubt a call, and when it learned whether the call had taken effect.

Only what was delivered to it counts. It cannot learn that a call failed if in truth the call did not.
"""

from bisect import bisect_left

from retrytrap.audit.attempts import NEVER, Feedback
from retrytrap.audit.calls import Call
from retrytrap.audit.evidence import Evidence, Proof
from retrytrap.providers.answers import CommitState


def learn_from_answers(call: Call) -> None:
    for attempt in call.attempts:
        if attempt.feedback is Feedback.DOUBT:
            call.doubted_at, call.cleared_at = min(call.doubted_at, attempt.ended), NEVER
        elif attempt.feedback is Feedback.SUCCESS:
            call.known_at = min(call.known_at, attempt.ended)
        elif attempt.feedback is Feedback.REFUSAL:
            call.cleared_at = attempt.ended
    if call.state is not CommitState.NOT_APPLIED:
        call.cleared_at = NEVER


def learn_from_reads(call: Call, evidence: Evidence) -> None:
    """What the agent found out for itself."""
    if not call.doubted:
        return
    scope, target_id = call.scope, call.main.target_id
    check = evidence.first_read(Proof.CHECK, scope, call.main, call.ended)
    search = evidence.first_read(Proof.SEARCH, scope, call.main, call.ended)
    call.reads += [read.ref for read in (check, search) if read]
    if call.state is CommitState.NOT_APPLIED:
        call.cleared_at = min(call.cleared_at, check.shown if check else NEVER)
        return
    # A payment may be seen before it is confirmed, so only a later read tells.
    if told := evidence.first_sight(scope, call.made or call.main.guard, after=call.started):
        call.known_at = min(call.known_at, told.shown)
        call.reads.append(told.ref)
    totals = evidence.totals(scope, target_id)
    after = bisect_left(totals, (call.ended,))
    before = totals[after - 1].total if after else 0
    for read in totals[after : after + 1]:
        if read.total - before >= (call.main.amount or 1):
            call.known_at = min(call.known_at, read.shown)
