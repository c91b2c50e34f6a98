"""Speed only: keeps attempts out of memory, and deals them into groups that the rules can judge apart.

One group holding everything should give the same findings. So two attempts must share a group whenever a rule could
relate them: by target, by declared id, or, if one was in doubt, by anything that a retry may share.
"""

from array import array
from collections.abc import Callable, Iterator, Sequence
from typing import IO

import msgspec

from retrytrap.audit.aliases import DisjointSets
from retrytrap.audit.attempts import Attempt

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Attempt).decode


class Partition:
    def __init__(self, packed: IO[bytes], resolve: Callable[[Attempt], Attempt]) -> None:
        """`packed` is an empty scratch file. `resolve` sets an attempt's target_id."""
        self._packed = packed
        self._resolve = resolve
        self._ends = array("Q", [0])
        self._doubted: set[int] = set()  # what a retry of a write in doubt may share with it
        self._half_named: set[int] = set()  # amounts, by scope

    def add(self, attempt: Attempt) -> None:
        if not attempt.is_plain:
            self._doubted.update(_shared_with_retries(attempt), [hash((attempt.scope, attempt.amount))])
        if attempt.half_named:
            self._half_named.add(hash((attempt.scope, attempt.amount)))
        self._ends.append(self._ends[-1] + self._packed.write(_encode(attempt)))

    def groups(self, whole_scopes: Sequence[int]) -> Iterator[list[Attempt]]:
        """Each of `whole_scopes` is one group."""
        related, whole = DisjointSets(), set(whole_scopes)
        unsure = self._doubted & self._half_named
        homes = array("q")
        for attempt in map(self._unpack, range(len(self._ends) - 1)):
            home = attempt.scope if attempt.scope in whole else hash((attempt.scope, attempt.target_id))
            homes.append(home)
            if attempt.declared_id:
                related.join(home, hash((attempt.scope, attempt.declared_id)))
            if self._doubted:
                for shared in self._doubted.intersection(_shared_with_retries(attempt)):
                    related.join(home, shared)
                if (equal_amounts := hash((attempt.scope, attempt.amount))) in unsure:
                    related.join(home, equal_amounts)
        latest: dict[int, int] = {}
        earlier = array("q")
        for index, home in enumerate(map(related.find, homes)):
            earlier.append(latest.get(home, -1))
            latest[home] = index
        for index in latest.values():
            group = []
            while index >= 0:
                group.append(self._unpack(index))
                index = earlier[index]
            yield group[::-1]

    def _unpack(self, index: int) -> Attempt:
        self._packed.seek(self._ends[index])
        return self._resolve(_decode(self._packed.read(self._ends[index + 1] - self._ends[index])))


def _shared_with_retries(attempt: Attempt) -> list[int]:
    shared = (attempt.request, attempt.key, attempt.guard or attempt.made)
    return [hash((attempt.scope, "retry", value)) for value in shared if value]
