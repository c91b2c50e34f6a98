"""The rules that relate calls and give their verdict. docs/verdicts.md, "The rules", explains them to users.

A blind retry and a second, intended refund can be the same bytes. So three questions are answered apart.

1. What happened? Attempts that can have only one effect between them are one call. A call makes movements of money,
   which are owed, held or settled. Only money that came back is undone.
2. Is it the same intent? Two calls are related by a proof, by being equal, or by a resemblance. Equal means known to
   be equal. Money is compared by who got it, whatever route moved it.
3. What did the agent know? It is in doubt from a failure that may hide a commit until an answer about that write
   tells it what happened.

The relation and the doubt give the verdict for calls that all took effect. How many really did, and what kind of
operation it is, can only soften it. The other files of this package gather the facts, and ask this one. Three
also decide: calls.py which attempts are one call, effects.py what a read settles, and declared.py how many were meant.
"""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from retrytrap.audit.attempts import NEVER, Attempt, Feedback
from retrytrap.audit.calls import Call
from retrytrap.audit.repeats import Relation, Repeat
from retrytrap.audit.scopes import Scope
from retrytrap.model.findings import FindingKind
from retrytrap.providers.answers import FULLY_NAMED, CommitState
from retrytrap.providers.operations import Nature

# Thresholds. The one that users set is `audit.window`.

# An object that is older than a write by more seconds than this, on the upstream's clock, is not its doing.
CLOCK_SLACK = 120
# An id this long is taken to be unique in its API. A shorter one counts only in a read about the write.
UNIQUE_ID_LENGTH = 8
# A call is tried against this many open doubts, which keeps time linear when thousands cannot be its own.
MOST_CANDIDATES = 50
# In a large recording, a write in doubt is compared with this many later ones that only resemble it.
MOST_RESEMBLANCES = 16

# Which calls are related.

Likeness = tuple[Relation, Hashable]


def proofs(call: Call) -> list[Likeness]:
    """What makes two calls one intent, whatever the agent knew. A declared id names one with its other party."""
    main, operation = call.main, call.scope.operation
    found: list[Likeness] = []
    if main.declared_id:
        line = (main.terms or main.asked or main.request) if operation.itemised else None
        found.append((Relation.SAME_ID, (main.scope, main.declared_id, main.target_id, line)))
        if operation.nature != "stray" and not operation.itemised and main.amount is not None:
            money = next(iter(sums_of(main, call.scope)), (main.scope, main.amount))
            found.append((Relation.SAME_ID, (main.declared_id, money)))
    if main.key:
        found.append((Relation.SAME_KEY, (main.scope, main.key, main.request)))
    return found


def equalities(call: Call) -> list[Likeness]:
    """What makes a call the retry of one that the agent was in doubt of."""
    main = call.main
    by_size = [(main.scope, main.target_id, size) for size in _sizes(call)]
    return [(Relation.EQUAL, likeness) for likeness in ((main.scope, main.request), *by_size)]


def resemblances(call: Call) -> list[Likeness]:
    """What makes a call suspect while the agent is in doubt of another, and no true retry of that one comes."""
    main, nature = call.main, call.scope.operation.nature
    found: list[Likeness] = []
    if nature == "money":
        found += [(Relation.UNLINKED, (main.scope, size)) for size in _sizes(call)]
        found += [(Relation.OTHER_AMOUNT, (main.scope, main.target_id))]
        found += [(Relation.OTHER_AMOUNT, (main.scope, main.declared_id))] if main.declared_id else []
    elif nature in ("unclassified", "effect"):
        found += [(Relation.REWORDED, (main.scope, main.target_id))]
    return found + [(Relation.OTHER_ROUTE, money) for money in sums_of(main, call.scope)]


def look_alike(call: Call) -> Hashable:
    """What puts calls up for review though the agent was in no doubt. What recurs must be alike in everything."""
    main = call.main
    return (main.scope, main.request) if call.scope.operation.recurs else reworded(call)


def was_unclear(call: Call) -> bool:
    """The agent was never told that it worked, but a read showed it, or the answer said that it was in progress."""
    return call.main.in_progress or (call.attempts[-1].feedback is Feedback.DOUBT and call.known_at < NEVER)


def may_replace(pending: Call, later: Call, window: float) -> bool:
    """Whether an equal movement by another operation may be a fallback for one that was taken to have failed."""
    scopes = pending.scope, later.scope
    return (
        scopes[0].operation != scopes[1].operation
        and pending.ended <= later.started <= pending.ended + window
        and not rules_out(Relation.OTHER_ROUTE, pending.main, later.main, scopes)
    )


def reworded(call: Call) -> Hashable:
    """What is enough for that, if a restart, a copy or a redelivery may have made the later call."""
    main = call.main
    if call.scope.operation.nature in ("unclassified", "effect"):
        return main.scope, main.target_id
    return main.scope, main.target_id, next(iter(_sizes(call)), main.request)


def recomputed(call: Call) -> list[Likeness]:
    """What is enough if it surely came after a restart or a redelivery, which may work out another amount or route."""
    main = call.main
    by_route = [(Relation.OTHER_ROUTE, (money, main.labels)) for money in sums_of(main, call.scope)[:1]]
    return [(Relation.OTHER_AMOUNT, (main.scope, main.target_id, main.labels)), *by_route]


def sums_of(write: Attempt, scope: Scope) -> list[Hashable]:
    """Equal for movements of one amount in one direction, by any operation, account or API.

    Likewise for messages to the same people, or to one of them.
    """
    if write.addressees:
        kind = scope.world, scope.operation.name
        return [(*kind, write.target_id), *((*kind, each) for each in write.addressees)]
    return [(scope.world, moved.flow, moved.amount) for moved in write.movements if moved.amount]


def _sizes(call: Call) -> list[Hashable]:
    """Two missing amounts are not the same amount. Without one, what sets it is compared."""
    main, nature = call.main, call.scope.operation.nature
    if nature == "unclassified":
        return []
    if main.terms and nature != "stray":
        return [("terms", main.terms)]
    if nature in ("effect", "stray"):
        return [main.amount]
    rest = "the rest" if main.takes_rest and main.asked is None else None
    return [size for size in dict.fromkeys((main.amount, main.asked, rest)) if size is not None]


def rules_out(relation: Relation, first: Attempt, later: Attempt, scopes: tuple[Scope, Scope]) -> bool:
    """Whether two writes are known to be different intents, in spite of a likeness."""
    if relation is Relation.SAME_KEY:
        return False
    if first.declared_id and later.declared_id and first.declared_id != later.declared_id:
        return True
    elsewhere = first.scope != later.scope or first.target_id != later.target_id
    if first.addressees and first.target_id != later.target_id and first.contents and later.contents:
        # They share an addressee, as a batch does with one of its items, and must share a message too.
        return set(first.contents).isdisjoint(later.contents)
    opposed = bool(first.movement and later.movement and first.movement.flow != later.movement.flow)
    if opposed and relation is not Relation.OTHER_ROUTE:
        return True
    # If the flows differ, what is equal is a movement that follows from one of them, to a party that we do not track.
    if elsewhere and not opposed and relation is not Relation.EQUAL and _parties_differ(first, later, scopes):
        return True
    if relation is Relation.OTHER_AMOUNT or (relation is Relation.SAME_ID and not elsewhere):
        return False
    if first.currency and later.currency and first.currency != later.currency:
        return True
    if relation is Relation.UNLINKED:
        return bool(first.naming & later.naming) or FULLY_NAMED in (first.naming, later.naming)
    if relation is Relation.OTHER_ROUTE and scopes[0].operation == scopes[1].operation:
        # A refund belongs to its charge. A payment does not belong to its card or account.
        return not (elsewhere and scopes[0].operation.recurs)
    return first.scope != later.scope and _completes(first, later)


def _parties_differ(first: Attempt, later: Attempt, scopes: tuple[Scope, Scope]) -> bool:
    """A card is not a party. One person may be a customer twice over, and is another one in each account."""
    if first.addressees or not (first.party_id and later.party_id) or first.party_id == later.party_id:
        return False
    if first.person_id and later.person_id:
        return first.person_id != later.person_id
    is_customer = first.movement and first.movement.flow.endswith("customer")
    return not is_customer or (scopes[0].api, scopes[0].account) == (scopes[1].api, scopes[1].account)


def _completes(first: Attempt, later: Attempt) -> bool:
    """To capture a hold, or to collect what was billed, moves the same money and not more."""
    is_owed = bool(first.movement and first.movement.standing == "owed")
    return bool(later.guard) and (later.guard in (first.made, first.guard) or is_owed)


def is_late(scope: Scope, seconds: float, window: float) -> bool:
    """After the window, a resemblance is forgotten and an equal call is only to review. A refund has no window."""
    return scope.operation.recurs and seconds > window


# The verdict on related calls.

MATRIX: dict[Relation, tuple[FindingKind, FindingKind | None]] = {
    # relation: (the agent was in doubt, it knew or was still waiting)
    Relation.SAME_ID: ("duplicate", "duplicate"),
    Relation.SAME_KEY: ("duplicate", "duplicate"),
    Relation.UNDECLARED: ("duplicate", "duplicate"),
    Relation.RERUN: ("duplicate", "duplicate"),
    Relation.REDELIVERED: ("duplicate", "duplicate"),
    Relation.EQUAL: ("duplicate", "review"),
    Relation.RAN_AGAIN: ("review", "review"),
    Relation.UNCLEAR: ("review", "review"),
    Relation.WHILE_PENDING: ("review", "review"),
    Relation.UNLINKED: ("possible", None),
    Relation.LATE: ("review", None),
    Relation.AMBIGUOUS: ("review", None),
    Relation.OTHER_AMOUNT: ("review", None),
    Relation.OTHER_ROUTE: ("review", None),
    Relation.REWORDED: ("review", None),
    Relation.SAME_TEXT: ("review", None),
}

# What a verdict becomes when the operation cannot move money twice, or nothing describes it.
SOFTENED: dict[Nature, dict[FindingKind, FindingKind | None]] = {
    "stray": {"duplicate": "risk", "possible": "risk", "review": None},
    "unclassified": {"possible": "review"},
    "guarded": {"duplicate": None, "possible": None, "review": None, "risk": None},
}


class Count(NamedTuple):
    certain: list[Call]
    possible: list[Call]  # these too


def count_effects(repeat: Repeat) -> Count:
    """In a replay, an unrecorded write after one that took effect counts as what it would have been."""
    certain: list[Call] = []
    would = MATRIX[repeat.relation][not repeat.in_doubt] == "duplicate"
    for call in repeat.calls:
        if call.applied or (call.state is CommitState.MISSED and would and len(certain) == repeat.intended):
            certain.append(call)
    counted = set(certain)
    return Count(
        certain, [call for call in repeat.calls if call in counted or call.state is CommitState.UNKNOWN]
    )


def kind_of(repeat: Repeat) -> FindingKind | None:
    nature, kind = repeat.nature, MATRIX[repeat.relation][not repeat.in_doubt]
    is_routine = nature == "stray" or (nature == "unclassified" and repeat.relation is Relation.EQUAL)
    if kind is None or (is_routine and not repeat.in_doubt):
        return None
    certain, possible = count_effects(repeat)
    objects = {call.made or call.state is CommitState.MISSED for call in certain} - {False}
    # A scenario or an MCP server may say that each such write is an effect. Even so, one id may mean one effect.
    each_acts = repeat.relation is Relation.UNDECLARED or all(
        call.main.acts and not call.main.key for call in certain
    )
    may_be_one = nature == "unclassified" and (not each_acts or all(call.made for call in certain))
    if len(possible) <= repeat.intended:
        kind = "risk" if repeat.in_doubt and kind == "duplicate" else None  # unharmed, by luck
    elif len(certain) <= repeat.intended or (may_be_one and len(objects) < 2):
        kind = "possible"
    return SOFTENED.get(nature, {}).get(kind, kind) if kind else None


def without_returned(repeat: Repeat, returns: Mapping[Call, list[tuple[float, int]]]) -> Repeat:
    """Money that came back before the next call is undone. A duplicate that is refunded afterwards is still one."""
    undone = {
        call
        for call, following in pairwise(repeat.calls)
        if sum(amount for time, amount in returns.get(call, ()) if time < following.started)
        >= abs(call.main.amount or NEVER)
    }
    standing = [call for call in repeat.calls if call not in undone]
    in_doubt = repeat.in_doubt and any(call.doubted for call in standing[:-1])
    return replace(repeat, calls=standing, in_doubt=in_doubt) if undone else repeat


def is_spare(call: Call) -> bool:
    """An object that waits to be confirmed, and that the agent never heard of, has no effect."""
    return call.main.inert and call.known_at == NEVER


def only_warns(risk: Repeat) -> bool:
    """A risk fails a run under a plausible fault, unless there was no luck in it.

    There was none if the object's state allows no second effect, if it left only a spare object, if the program
    undid the spare call itself, or if the write is an update that may well be harmless.
    """
    operation = risk.calls[0].scope.operation
    return (
        operation.nature == "stray"
        or (operation.nature == "unclassified" and operation.itemised)
        or risk.calls[-1].attempts[-1].takes_rest
        or any(call.undone for call in risk.calls)
    )


def must_be_known(call: Call) -> bool:
    """Whether an unknown outcome is a finding of its own."""
    return call.scope.operation.nature in ("money", "effect") or bool(call.main.movements)
