"""Is it the same intent? Finds which calls repeat which, in one sweep through time, by the likenesses in likeness.py.

A call joins an earlier intent if something proves it. Failing that, it joins an equal one of which the agent was in
doubt. Failing that it opens an intent of its own, and a resemblance to an open doubt is kept as a suspicion.
"""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from retrytrap.history.attempts import NEVER
from retrytrap.history.calls import Call
from retrytrap.judge import likeness as alike
from retrytrap.judge.likeness import MOST_CANDIDATES, Likeness
from retrytrap.judge.repeats import Relation, Repeat
from retrytrap.providers.answers import CommitState


@dataclass(eq=False, slots=True)
class _Intent:
    """A call and its retries. One retry uses up a doubt only if the agent is told that it worked."""

    repeat: Repeat
    model: Call  # the one that others are compared with: the first with a declared id, or else the first
    busy_until: float = 0.0
    doubted_at: float = NEVER
    known_at: float = NEVER
    doubt_until: float = 0.0
    effective: Call | None = None  # the first that may have been applied
    suspicion: Repeat | None = None  # it counts only if no true retry comes
    other_route: Call | None = None  # it counts even if a true retry comes
    likenesses: set[Likeness] = field(default_factory=set)

    def take(self, call: Call) -> None:
        self.repeat.calls.append(call)
        if call.write.declared_id and not self.model.write.declared_id:
            self.model = call
        self.effective = self.effective or (call if call.may_have_applied else None)
        self.busy_until = call.ended
        self.doubted_at = min(self.doubted_at, call.doubted_at)
        self.known_at = min(self.known_at, call.known_at)
        if call.doubted:
            self.doubt_until = max(self.doubt_until, call.cleared_at)

    def over_by(self, time: float) -> bool:
        return time >= min(self.known_at, self.doubt_until)

    def waits(self, call: Call) -> bool:
        """Whether its own retry was still to come. Another route may have been taken before that, too."""
        same_route = call.write.scope == self.model.write.scope
        return (self.busy_until if same_route else self.doubted_at) > call.started

    def suspect(self, relation: Relation, call: Call) -> bool:
        """Returns whether the call became the suspect, which it does not if there is one already."""
        if relation is Relation.OTHER_ROUTE:
            self.other_route = self.other_route or call
            return self.other_route is call
        self.suspicion = self.suspicion or Repeat([*self.repeat.calls, call], relation, in_doubt=True)
        return self.suspicion.calls[-1] is call

    def suspicions(self) -> Iterator[Repeat]:
        if self.suspicion and self.suspicion.calls[-2] is self.repeat.calls[-1]:
            yield self.suspicion
        if self.other_route and self.effective:
            calls = sorted((self.effective, self.other_route), key=lambda call: call.started)
            is_proven = all(call.write.declared_id for call in calls)
            yield Repeat(calls, Relation.SAME_ID if is_proven else Relation.OTHER_ROUTE, in_doubt=True)

    def admits(self, relation: Relation, call: Call) -> bool:
        return not alike.rules_out(relation, self.model.write, call.write, (self.model.scope, call.scope))


class _Sweep:
    def __init__(self, window: float) -> None:
        self.intents: list[_Intent] = []
        self._window = window
        self._proven: defaultdict[Likeness, list[_Intent]] = defaultdict(list)
        self._doubts: defaultdict[Likeness, deque[_Intent]] = defaultdict(deque)

    def add(self, call: Call) -> None:
        proofs = alike.proofs(call)
        intent = self._proven_by(proofs, call) or self._retried_by(call)
        if self._doubts and call.state is not CommitState.NOT_APPLIED:
            self._suspect(call, intent)
        if not intent:
            self.intents.append(intent := _Intent(Repeat([]), call))
        intent.take(call)
        for proof in proofs:
            if intent not in self._proven[proof][-MOST_CANDIDATES:]:
                self._proven[proof].append(intent)
        if not intent.over_by(min(call.doubted_at, call.ended)):
            for likeness in {*alike.equalities(call), *alike.resemblances(call)} - intent.likenesses:
                intent.likenesses.add(likeness)
                self._doubts[likeness].append(intent)

    def _proven_by(self, proofs: list[Likeness], call: Call) -> _Intent | None:
        for proof in proofs:
            for intent in self._proven.get(proof, [])[-MOST_CANDIDATES:]:
                if intent.admits(proof[0], call):
                    intent.repeat.relation = proof[0]
                    intent.repeat.in_doubt |= not intent.waits(call) and not intent.over_by(call.started)
                    return intent
        return None

    def _retried_by(self, call: Call) -> _Intent | None:
        for likeness in alike.equalities(call) if self._doubts else ():
            for intent in self._open(likeness, call):
                if not self._is_late(intent, call):
                    intent.repeat.in_doubt = True
                    return intent
        return None

    def _suspect(self, call: Call, own: _Intent | None) -> None:
        """Makes the call a suspect of each open doubt that it is like, up to the first that may have had an effect."""
        for likeness in (*alike.equalities(call), *alike.resemblances(call)):
            relation = likeness[0]
            # The retry of one intent may also repeat another, whose effect the agent does not know of.
            if own and (own.effective or relation not in (Relation.EQUAL, Relation.OTHER_ROUTE)):
                continue
            for intent in self._open(likeness, call):
                is_late = self._is_late(intent, call)
                if intent is own or (is_late and relation is not Relation.EQUAL):
                    continue
                weaker = Relation.LATE if is_late else Relation.AMBIGUOUS
                if (
                    intent.suspect(weaker if relation is Relation.EQUAL else relation, call)
                    and intent.effective
                ):
                    return

    def _open(self, likeness: Likeness, call: Call) -> Iterator[_Intent]:
        """The intents with this likeness that the agent was in doubt of when it made the call."""
        if not (queue := self._doubts.get(likeness)):
            return
        for _ in range(min(len(queue), MOST_CANDIDATES)):
            while queue and self._is_closed(queue[-1], likeness[0], call):
                queue.pop().likenesses.discard(likeness)
            if not queue:
                return
            intent = queue[-1]
            if not intent.waits(call) and intent.admits(likeness[0], call):
                yield intent
            queue.rotate()

    def _is_closed(self, intent: _Intent, relation: Relation, call: Call) -> bool:
        awaits_late_retry = relation is Relation.EQUAL and not intent.suspicion
        return intent.over_by(call.started) or (self._is_late(intent, call) and not awaits_late_retry)

    def _is_late(self, intent: _Intent, call: Call) -> bool:
        return alike.is_late(intent.model.scope, call.started - intent.busy_until, self._window)


def find_intents(calls: list[Call], window: float) -> tuple[list[Repeat], list[Repeat]]:
    """Every intent, in the order in which they began, and the suspicions that no retry has answered."""
    sweep = _Sweep(window)
    for call in calls:
        sweep.add(call)
    suspicions = [suspicion for intent in sweep.intents for suspicion in intent.suspicions()]
    return [intent.repeat for intent in sweep.intents], suspicions
