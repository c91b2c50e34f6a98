"""Finds which calls repeat which, in one sweep through time."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from retrytrap.audit.attempts import NEVER, Fate, Named
from retrytrap.audit.calls import Call
from retrytrap.audit.rules import Relation
from retrytrap.providers.requests import Operation

# Open doubts that a call is tried against. It keeps the sweep linear when thousands cannot be its own.
_MOST_CANDIDATES = 50


@dataclass(eq=False, slots=True)
class Repeat:
    """Calls that may all be one intent."""

    deeds: list[Call]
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
    hooks: set[Hashable] = field(default_factory=set)

    def take(self, deed: Call) -> None:
        self.repeat.deeds.append(deed)
        self.declared_id = self.declared_id or deed.main.declared_id
        self.busy_until = deed.ended
        self.known_at = min(self.known_at, deed.known_at)
        if deed.doubted:
            self.doubt_until = max(self.doubt_until, deed.cleared_at)

    def over_by(self, time: float) -> bool:
        return time >= min(self.known_at, self.doubt_until)


class _Sweep:
    def __init__(self, kind: Operation, window: float) -> None:
        self.intents: list[_Intent] = []
        self._kind = kind
        self._window = window if kind.recurs else NEVER
        self._proofs: dict[tuple[Relation, Hashable], _Intent] = {}
        self._doubts: defaultdict[Hashable, deque[_Intent]] = defaultdict(deque)

    def add(self, deed: Call) -> None:
        main = deed.main
        proofs = [
            (Relation.SAME_ID, main.declared_id),
            (Relation.SAME_KEY, main.key and (main.key, main.request)),
        ]
        equal = [main.request, (main.place, main.amount), (main.place, main.asked)][: 2 if main.guard else 3]
        if proof := next((proof for proof in proofs if proof in self._proofs), None):
            intent = self._proofs[proof]
            intent.repeat.relation = proof[0]
            intent.repeat.in_doubt |= intent.busy_until <= deed.started and not intent.over_by(deed.started)
        elif doubted := next((found for hook in equal for found in self._open(hook, deed)), None):
            intent = doubted
            intent.repeat.in_doubt = True
        else:
            self._suspect(deed)
            self.intents.append(intent := _Intent(Repeat([])))
        intent.take(deed)
        self._proofs.update((proof, intent) for proof in proofs if proof[1])
        if not intent.over_by(deed.ended):
            for hook in {*equal, ("place", main.place), ("amount", main.amount)} - intent.hooks:
                intent.hooks.add(hook)
                self._doubts[hook].append(intent)

    def _open(self, hook: Hashable, deed: Call) -> Iterator[_Intent]:
        """The intents under this hook that the agent was in doubt of when it made the call."""
        queue, now, own_id = self._doubts.get(hook), deed.started, deed.main.declared_id
        if not queue:
            return
        for _ in range(min(len(queue), _MOST_CANDIDATES)):
            while queue and (queue[-1].over_by(now) or now - queue[-1].busy_until > self._window):
                queue.pop().hooks.discard(hook)
            if not queue:
                return
            intent = queue[-1]
            if intent.busy_until <= now and not (own_id and intent.declared_id):
                yield intent
            queue.rotate()

    def _suspect(self, deed: Call) -> None:
        if not self._doubts or deed.fate is Fate.NOT_APPLIED or self._kind.nature != "money":
            return
        main = deed.main
        for relation, hook in (
            (Relation.UNLINKED, ("amount", main.amount)),
            (Relation.OTHER_AMOUNT, ("place", main.place)),
        ):
            for intent in self._open(hook, deed):
                first = intent.repeat.deeds[0].main
                if relation is Relation.UNLINKED and (
                    first.named & main.named or Named.FULLY in (first.named, main.named)
                ):
                    continue
                if not intent.suspicion:
                    intent.suspicion = Repeat([*intent.repeat.deeds, deed], relation, in_doubt=True)
                    return


def repeats(deeds: list[Call], kind: Operation, window: float) -> list[Repeat]:
    sweep = _Sweep(kind, window)
    for deed in deeds:
        sweep.add(deed)
    found = []
    for intent in sweep.intents:
        if len(intent.repeat.deeds) > 1:
            found.append(intent.repeat)
        if intent.suspicion and intent.suspicion.deeds[-2] is intent.repeat.deeds[-1]:
            found.append(intent.suspicion)
    return found + _equal_intents(sweep.intents, kind, window)


def _equal_intents(intents: list[_Intent], kind: Operation, window: float) -> list[Repeat]:
    """Separate intents that look alike. What recurs by nature must be alike in everything, and close in time."""
    runs: list[Repeat] = []
    latest: dict[Hashable, Repeat] = {}
    for intent in intents:
        deed = next((deed for deed in intent.repeat.deeds if deed.applied or deed.fate is Fate.UNKNOWN), None)
        if deed is None:
            continue
        likeness = deed.main.request if kind.recurs else (deed.main.place, deed.main.amount)
        run = latest.get(likeness)
        if run is None or (kind.recurs and deed.started - run.deeds[-1].started > window):
            runs.append(run := Repeat([]))
            latest[likeness] = run
        run.deeds.append(deed)
    return [
        run for run in runs if len(run.deeds) > 1 and not all(deed.main.declared_id for deed in run.deeds)
    ]
