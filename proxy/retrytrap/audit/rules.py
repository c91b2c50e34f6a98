"""The verdict, as tables.

How the calls are related, and what the agent knew when it sent the later one, give the verdict for calls that all
took effect. How many really did, and whether the operation moves money, can only soften it.
"""

from typing import NamedTuple

from retrytrap.audit.calls import Call
from retrytrap.audit.intents import Relation, Repeat
from retrytrap.audit.scopes import Scope
from retrytrap.model.findings import FindingKind
from retrytrap.providers.answers import CommitState
from retrytrap.providers.requests import Nature

# Calls with different declared ids, or different targets, are not related, and so are clean.
MATRIX: dict[Relation, tuple[FindingKind, FindingKind | None]] = {
    # relation: (the agent was in doubt, it knew or was still waiting)
    Relation.SAME_ID: ("duplicate", "duplicate"),
    Relation.SAME_KEY: ("duplicate", "duplicate"),
    Relation.UNDECLARED: ("duplicate", "duplicate"),
    Relation.RERUN: ("duplicate", "duplicate"),
    Relation.EQUAL: ("duplicate", "review"),
    Relation.UNLINKED: ("possible", None),
    Relation.OTHER_AMOUNT: ("review", None),
}

# What a verdict becomes when the operation does not move money.
SOFTENED: dict[Nature, dict[FindingKind, FindingKind | None]] = {
    "stray": {"duplicate": "risk", "possible": "risk", "review": None},
    "unclassified": {"possible": "review", "review": None},
    "guarded": {"duplicate": None, "possible": None, "review": None, "risk": None},
}


def verdict(
    relation: Relation, nature: Nature, *, in_doubt: bool, excess: int, excess_at_most: int, distinct: bool
) -> FindingKind | None:
    """The excess counts effects beyond those intended. `distinct`: the answers name different objects."""
    kind = MATRIX[relation][not in_doubt]
    if kind is None or (nature == "stray" and not in_doubt):
        return None
    if excess_at_most <= 0:
        kind = "risk" if in_doubt and kind == "duplicate" else None  # unharmed, by luck
    elif excess <= 0 or (nature == "unclassified" and kind == "duplicate" and not distinct):
        kind = "possible" if kind == "duplicate" or nature != "unclassified" else None
    return SOFTENED.get(nature, {}).get(kind, kind) if kind else None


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


def kind_of(repeat: Repeat, scope: Scope) -> FindingKind | None:
    certain, possible = count_effects(repeat)
    return verdict(
        repeat.relation,
        scope.operation.nature,
        in_doubt=repeat.in_doubt,
        excess=len(certain) - repeat.intended,
        excess_at_most=len(possible) - repeat.intended,
        distinct=len({call.made or call.state is CommitState.MISSED for call in certain} - {False}) > 1,
    )
