"""The verdict, as tables.

A blind retry and a second, intended refund can be the same bytes. So three things are judged apart: whether
the calls are one intent (their relation), what the agent knew when it sent the later one, and how many of
them took effect. The first two give the verdict for calls that all did. The last can only soften it.
"""

from enum import Enum

from retrytrap.model.findings import FindingKind
from retrytrap.providers.requests import Nature


class Relation(Enum):
    SAME_ID = "proven: the calls carry the same declared id"
    SAME_KEY = "proven: one idempotency key made more than one object"
    UNDECLARED = "proven: the scenario declares fewer"
    RERUN = "proven: the same command ran again"
    EQUAL = "inferred: the same operation, target and amount"
    UNLINKED = "inferred: the same operation and amount, on targets that the recording cannot tell apart"
    OTHER_AMOUNT = "inferred: the same operation and target, with another amount"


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
