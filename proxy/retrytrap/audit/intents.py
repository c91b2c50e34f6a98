"""Is it the same intent? Finds which calls repeat which, in one sweep through time.

A call joins an earlier intent if something proves it: a declared id, or one key on one request. Failing that, it
joins an equal one of which the agent was in doubt. Failing that it opens an intent of its own, and a weaker likeness
to an open doubt is kept as a suspicion. Last, separate intents that look alike are put up for review.
"""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from enum import Enum

from retrytrap.audit.attempts import NEVER
from retrytrap.audit.calls import Call
from retrytrap.providers.answers import FULLY_NAMED, CommitState
from retrytrap.providers.requests import Operation

# Open doubts that a call is tried against. It keeps the sweep linear when thousands cannot be its own.
_MOST_CANDIDATES = 50


class Relation(Enum):
    SAME_ID = "proven: the calls carry the same declared id"
    SAME_KEY = "proven: one idempotency key made more than one object"
    UNDECLARED = "proven: the scenario declares fewer"
    RERUN = "proven: the same command ran again"
    EQUAL = "inferred: the same operation, target and amount"
    UNLINKED = "inferred: the same operation and amount, on targets that the recording cannot tell apart"
    OTHER_AMOUNT = "inferred: the same operation and target, with another amount"


@dataclass(eq=False, slots=True)
class Repeat:
    """Calls that may all be one intent."""

    calls: list[Call]
    relation: Relation = Relation.EQUAL
    in_doubt: bool = False
    intended: int = 1


@dataclass(eq=False, slots=True)
class _Intent:
    """A call and its retries. One retry uses up a doubt only if the agent is told that it worked."""

    repeat: Repeat
    declared_id: str = ""
    busy_until: float = 0.0
    known_at: float = NEVER
    doubt_until: float = 0.0
    suspicion: Repeat | None = None  # a weaker match, which counts only if no true retry comes
    likenesses: set[Hashable] = field(default_factory=set)

    def take(self, call: Call) -> None:
        self.repeat.calls.append(call)
        self.declared_id = self.declared_id or call.main.declared_id
        self.busy_until = call.ended
        self.known_at = min(self.known_at, call.known_at)
        if call.doubted:
            self.doubt_until = max(self.doubt_until, call.cleared_at)

    def over_by(self, time: float) -> bool:
        return time >= min(self.known_at, self.doubt_until)


class _Sweep:
    def __init__(self, operation: Operation, window: float) -> None:
        self.intents: list[_Intent] = []
        self._operation = operation
        self._window = window if operation.recurs else NEVER
        self._proofs: dict[tuple[Relation, Hashable], _Intent] = {}
        self._doubts: defaultdict[Hashable, deque[_Intent]] = defaultdict(deque)

    def add(self, call: Call) -> None:
        main = call.main
        proofs = [
            (Relation.SAME_ID, main.declared_id),
            (Relation.SAME_KEY, main.key and (main.key, main.request)),
        ]
        equal = [main.request, (main.target_id, main.amount), (main.target_id, main.asked)][
            : 2 if main.guard else 3
        ]
        if proof := next((proof for proof in proofs if proof in self._proofs), None):
            intent = self._proofs[proof]
            intent.repeat.relation = proof[0]
            intent.repeat.in_doubt |= intent.busy_until <= call.started and not intent.over_by(call.started)
        elif doubted := next((found for likeness in equal for found in self._open(likeness, call)), None):
            intent = doubted
            intent.repeat.in_doubt = True
        else:
            self._suspect(call)
            self.intents.append(intent := _Intent(Repeat([])))
        intent.take(call)
        self._proofs.update((proof, intent) for proof in proofs if proof[1])
        if not intent.over_by(call.ended):
            for likeness in {*equal, ("target", main.target_id), ("amount", main.amount)} - intent.likenesses:
                intent.likenesses.add(likeness)
                self._doubts[likeness].append(intent)

    def _open(self, likeness: Hashable, call: Call) -> Iterator[_Intent]:
        """The intents with this likeness that the agent was in doubt of when it made the call."""
        queue, now, own_id = self._doubts.get(likeness), call.started, call.main.declared_id
        if not queue:
            return
        for _ in range(min(len(queue), _MOST_CANDIDATES)):
            while queue and (queue[-1].over_by(now) or now - queue[-1].busy_until > self._window):
                queue.pop().likenesses.discard(likeness)
            if not queue:
                return
            intent = queue[-1]
            if intent.busy_until <= now and not (own_id and intent.declared_id):
                yield intent
            queue.rotate()

    def _suspect(self, call: Call) -> None:
        if not self._doubts or call.state is CommitState.NOT_APPLIED or self._operation.nature != "money":
            return
        main = call.main
        for relation, likeness in (
            (Relation.UNLINKED, ("amount", main.amount)),
            (Relation.OTHER_AMOUNT, ("target", main.target_id)),
        ):
            for intent in self._open(likeness, call):
                first = intent.repeat.calls[0].main
                if relation is Relation.UNLINKED and (
                    first.naming & main.naming or FULLY_NAMED in (first.naming, main.naming)
                ):
                    continue
                if not intent.suspicion:
                    intent.suspicion = Repeat([*intent.repeat.calls, call], relation, in_doubt=True)
                    return


def repeats(calls: list[Call], operation: Operation, window: float) -> list[Repeat]:
    sweep = _Sweep(operation, window)
    for call in calls:
        sweep.add(call)
    found = []
    for intent in sweep.intents:
        if len(intent.repeat.calls) > 1:
            found.append(intent.repeat)
        if intent.suspicion and intent.suspicion.calls[-2] is intent.repeat.calls[-1]:
            found.append(intent.suspicion)
    return found + _equal_intents(sweep.intents, operation, window)


def _equal_intents(intents: list[_Intent], operation: Operation, window: float) -> list[Repeat]:
    """Separate intents that look alike. What recurs by nature must be alike in everything, and close in time."""
    runs: list[Repeat] = []
    latest: dict[Hashable, Repeat] = {}
    for intent in intents:
        call = next(
            (call for call in intent.repeat.calls if call.applied or call.state is CommitState.UNKNOWN), None
        )
        if call is None:
            continue
        likeness = call.main.request if operation.recurs else (call.main.target_id, call.main.amount)
        run = latest.get(likeness)
        if run is None or (operation.recurs and call.started - run.calls[-1].started > window):
            runs.append(run := Repeat([]))
            latest[likeness] = run
        run.calls.append(call)
    return [
        run for run in runs if len(run.calls) > 1 and not all(call.main.declared_id for call in run.calls)
    ]
