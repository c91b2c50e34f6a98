"""The second witness: compares what the audit counted for a call with what the twin's books say that it moved."""

from collections import Counter

from retrytrap.audit.calls import Call
from retrytrap.model.movements import Movement
from retrytrap.providers.answers import CommitState

_COUNTED = (CommitState.APPLIED, CommitState.UNKNOWN)


def booked_for(call: Call) -> list[Movement]:
    sums = Counter[Movement]()
    for attempt in call.attempts:
        for moved in attempt.books or ():
            sums[Movement(moved.flow, None, moved.currency, moved.standing)] += moved.amount or 0
    return [Movement(kind.flow, amount, kind.currency, kind.standing) for kind, amount in sums.items()]


def counted_for(call: Call) -> list[Movement]:
    return call.main.movements if call.state in _COUNTED else []


def agree(call: Call) -> bool:
    """The call must be settled by its own answers alone, since the books do not follow what became of it."""
    booked, counted = booked_for(call), counted_for(call)
    certain = [
        moved
        for moved in (counted if call.state is CommitState.APPLIED else ())
        if moved.amount and not moved.estimated and moved.standing != "owed"
    ]
    possible = [*counted, *call.main.may_move] if call.state in _COUNTED else []
    return all(any(_covers(moved, entry) for moved in possible) for entry in booked) and all(
        any(_covers(moved, entry) for entry in booked) for moved in certain
    )


def _covers(counted: Movement, booked: Movement) -> bool:
    if counted.flow != booked.flow or counted.currency not in (None, booked.currency):
        return False
    exact = counted.amount is not None and not counted.estimated
    return not exact or (counted.amount, counted.standing) == (booked.amount, booked.standing)
