"""Deals the writes into groups that can be judged apart, so that few are in memory at once. It decides nothing.

One group holding everything gives the same anomalies, up to `MOST_RESEMBLANCES`. So two attempts must share a group
whenever a rule could relate them: by target, by declared id, or by anything that a retry may share with a doubt.
"""

from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator

from retrytrap.history.attempts import Attempt, Scope, Write
from retrytrap.history.names import DisjointSets
from retrytrap.history.writes import WriteIndex
from retrytrap.judge.likeness import MOST_RESEMBLANCES, Likeness, rules_out, sums_of
from retrytrap.judge.repeats import Relation


def groups_of(writes: WriteIndex, whole_worlds: Collection[str]) -> Iterator[list[Attempt]]:
    """Each of `whole_worlds` is one group. A plain write that is alone, and has no books, is in none."""
    related = DisjointSets()
    unsettled = [writes[index] for index in writes.unsettled]
    doubted = {shared for each in unsettled if not each.is_plain for shared in _shared_with_retries(each)}
    resembled = _Resembled(writes.scopes, unsettled, writes.half_named)
    homes, matters_alone = array("q"), bytearray()
    for attempt in writes:
        write = attempt.write
        scope = writes.scopes[write.scope]
        is_whole = scope.world in whole_worlds
        homes.append(home := hash(scope.world) if is_whole else _home(write, scope))
        matters_alone.append(is_whole or attempt.books is not None or not attempt.is_plain)
        if write.declared_id:
            related.join(home, hash((scope.world, write.declared_id)))
        if attempt.key and not scope.keys.honoured:
            related.join(home, hash((write.scope, "retry", attempt.key)))
        if unsettled:
            for other in (*doubted.intersection(_shared_with_retries(attempt)), *resembled.homes(attempt)):
                related.join(home, other)

    # Each group is a list that is linked backwards through one array, which takes eight bytes a write.
    latest: dict[int, int] = {}
    earlier = array("q")
    for index, home in enumerate(map(related.find, homes)):
        earlier.append(latest.get(home, -1))
        latest[home] = index
    for index in latest.values():
        if earlier[index] < 0 and not matters_alone[index]:
            continue
        group = []
        while index >= 0:
            group.append(writes[index])
            index = earlier[index]
        yield group[::-1]


class _Resembled:
    """Writes in doubt or pending, by what a later write with another home may have in common with them."""

    def __init__(self, scopes: list[Scope], doubts: Iterable[Attempt], half_named: set[int]) -> None:
        self._scopes = scopes
        self._half_named = half_named
        self._operations = len({scope.operation for scope in scopes})
        self._doubts: defaultdict[Hashable, list[Attempt]] = defaultdict(list)
        self._matches: defaultdict[int, int] = defaultdict(int)
        for doubt in sorted(doubts, key=lambda attempt: attempt.started):
            # A later read may yet show the amount of one that gives none.
            for _, likeness in self._likenesses(doubt.write, any_sum=not doubt.write.amount):
                self._doubts[likeness].append(doubt)

    def homes(self, later: Attempt) -> Iterator[int]:
        for relation, likeness in self._likenesses(later.write, any_sum=True):
            doubts = self._doubts.get(likeness, [])
            end = bisect_left(doubts, later.started, key=lambda doubt: doubt.started)
            for doubt in doubts[max(end - MOST_RESEMBLANCES, 0) : end]:
                scopes = self._scopes[doubt.write.scope], self._scopes[later.write.scope]
                if self._matches[id(doubt)] < MOST_RESEMBLANCES and not rules_out(
                    relation, doubt.write, later.write, scopes
                ):
                    self._matches[id(doubt)] += 1
                    yield _home(doubt.write, scopes[0])

    def _likenesses(self, write: Write, *, any_sum: bool) -> list[Likeness]:
        scope = self._scopes[write.scope]
        if scope.operation.nature == "unclassified":
            return [(Relation.REWORDED, (write.scope, write.target_id))]
        found: list[Likeness] = []
        if (amount := hash((write.scope, write.amount))) in self._half_named:
            found.append((Relation.UNLINKED, amount))
        # Refunds of one amount are many, and only another operation can repeat one on another target.
        if scope.operation.recurs or self._operations > 1:
            flows = [(scope.world, write.movement.flow)] if any_sum and write.movement else []
            found += [(Relation.OTHER_ROUTE, money) for money in (*sums_of(write, scope), *flows)]
        return found


def _home(write: Write, scope: Scope) -> int:
    """A write's group before any join. An unclassified one goes by its request, since all may share one target."""
    return hash((write.scope, write.request if scope.operation.nature == "unclassified" else write.target_id))


def _shared_with_retries(attempt: Attempt) -> list[int]:
    write = attempt.write
    shared = (write.request, attempt.key, write.guard or write.made)
    return [hash((write.scope, "retry", value)) for value in shared if value]
