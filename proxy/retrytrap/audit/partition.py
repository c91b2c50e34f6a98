"""Speed only: keeps attempts out of memory, and deals them into groups that the rules can judge apart.

One group holding everything gives the same findings, up to `MOST_RESEMBLANCES`. So two attempts must share a group
whenever a rule could relate them: by target, by declared id, or by anything that a retry may share with a doubt.
"""

from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator
from typing import IO

import msgspec

from retrytrap.audit.aliases import DisjointSets
from retrytrap.audit.attempts import Attempt
from retrytrap.audit.repeats import Relation
from retrytrap.audit.rules import MOST_RESEMBLANCES, Likeness, rules_out, sums_of
from retrytrap.audit.scopes import Scope

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Attempt).decode


class Partition:
    def __init__(self, packed: IO[bytes], scopes: list[Scope], resolve: Callable[[Attempt], Attempt]) -> None:
        """`packed` is an empty scratch file. `resolve` sets an attempt's target_id and party_id."""
        self._packed = packed
        self._scopes = scopes
        self._resolve = resolve
        self._ends = array("Q", [0])
        self._doubts = array("q")
        self._doubted: set[int] = set()  # what a retry of a write in doubt may share with it
        self._half_named: set[int] = set()  # amounts, by scope

    def add(self, attempt: Attempt) -> None:
        is_plain = attempt.is_plain
        if not is_plain or attempt.in_progress:
            self._doubts.append(len(self._ends) - 1)
        if not is_plain:
            self._doubted.update(_shared_with_retries(attempt))
        if attempt.half_named:
            self._half_named.add(hash((attempt.scope, attempt.amount)))
        self._ends.append(self._ends[-1] + self._packed.write(_encode(attempt)))

    def __iter__(self) -> Iterator[Attempt]:
        return map(self._unpack, range(len(self._ends) - 1))

    def groups(self, whole_worlds: Collection[str]) -> Iterator[list[Attempt]]:
        """Each of `whole_worlds` is one group. A plain write that is alone, and has no books, is in none."""
        related = DisjointSets()
        resembled = _Resembled(self._scopes, map(self._unpack, self._doubts), self._half_named)
        homes, matters_alone = array("q"), bytearray()
        for attempt in self:
            scope = self._scopes[attempt.scope]
            is_whole = scope.world in whole_worlds
            homes.append(home := hash(scope.world) if is_whole else _home(attempt, scope))
            matters_alone.append(is_whole or attempt.books is not None or not attempt.is_plain)
            if attempt.declared_id:
                related.join(home, hash((scope.world, attempt.declared_id)))
            if attempt.key and not scope.keys.honoured:
                related.join(home, hash((attempt.scope, "retry", attempt.key)))
            if self._doubted:
                for shared in self._doubted.intersection(_shared_with_retries(attempt)):
                    related.join(home, shared)
            if self._doubts:
                for other in resembled.homes(attempt):
                    related.join(home, other)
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
                group.append(self._unpack(index))
                index = earlier[index]
            yield group[::-1]

    def _unpack(self, index: int) -> Attempt:
        self._packed.seek(self._ends[index])
        return self._resolve(_decode(self._packed.read(self._ends[index + 1] - self._ends[index])))


class _Resembled:
    """Writes in doubt or pending, by what a later write with another home may have in common with them."""

    def __init__(self, scopes: list[Scope], doubts: Iterator[Attempt], half_named: set[int]) -> None:
        self._scopes = scopes
        self._half_named = half_named
        self._operations = len({scope.operation for scope in scopes})
        self._doubts: defaultdict[Hashable, list[Attempt]] = defaultdict(list)
        self._matches: defaultdict[int, int] = defaultdict(int)
        for doubt in sorted(doubts, key=lambda attempt: attempt.started):
            # A later read may yet show the amount of one that gives none.
            for _, likeness in self._likenesses(doubt, any_sum=not doubt.amount):
                self._doubts[likeness].append(doubt)

    def homes(self, later: Attempt) -> Iterator[int]:
        for relation, likeness in self._likenesses(later, any_sum=True):
            doubts = self._doubts.get(likeness, [])
            end = bisect_left(doubts, later.started, key=lambda doubt: doubt.started)
            for doubt in doubts[max(end - MOST_RESEMBLANCES, 0) : end]:
                scopes = self._scopes[doubt.scope], self._scopes[later.scope]
                if self._matches[id(doubt)] < MOST_RESEMBLANCES and not rules_out(
                    relation, doubt, later, scopes
                ):
                    self._matches[id(doubt)] += 1
                    yield _home(doubt, scopes[0])

    def _likenesses(self, attempt: Attempt, *, any_sum: bool) -> list[Likeness]:
        scope = self._scopes[attempt.scope]
        if scope.operation.nature == "unclassified":
            return [(Relation.REWORDED, (attempt.scope, attempt.target_id))]
        found: list[Likeness] = []
        if (amount := hash((attempt.scope, attempt.amount))) in self._half_named:
            found.append((Relation.UNLINKED, amount))
        # Refunds of one amount are many, and only another operation can repeat one on another target.
        if scope.operation.recurs or self._operations > 1:
            flows = [(scope.world, attempt.movement.flow)] if any_sum and attempt.movement else []
            found += [(Relation.OTHER_ROUTE, money) for money in (*sums_of(attempt, scope), *flows)]
        return found


def _home(attempt: Attempt, scope: Scope) -> int:
    """All of a recording's unclassified writes may go to one place."""
    return hash(
        (attempt.scope, attempt.request if scope.operation.nature == "unclassified" else attempt.target_id)
    )


def _shared_with_retries(attempt: Attempt) -> list[int]:
    shared = (attempt.request, attempt.key, attempt.guard or attempt.made)
    return [hash((attempt.scope, "retry", value)) for value in shared if value]
