"""Finds exchanges without keeping them: each costs a few numbers, and stays on disk."""

from array import array
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import overload

from retrytrap.model import Exchange, Request
from retrytrap.replay.matching import Matcher

END = -1


class Chains:
    """Links each position to the next one that has the same label."""

    def __init__(self, labels: Sequence[int]) -> None:
        self.first: dict[int, int] = {}
        self.next = array("i", [END]) * len(labels)
        for position in reversed(range(len(labels))):
            self.next[position] = self.first.get(labels[position], END)
            self.first[labels[position]] = position

    def walk(self, position: int) -> Iterator[int]:
        while position != END:
            yield position
            position = self.next[position]


class Index:
    """Equal requests form a group. Within it, the attempts under one idempotency key form a call."""

    def __init__(
        self, exchanges: Sequence[Exchange], matcher: Matcher, key_of: Callable[[Request], str]
    ) -> None:
        self.exchanges = exchanges
        self.used = bytearray(len(exchanges))
        self.may_write = bytearray()
        self._fingerprints, self._routes, calls = array("q"), array("q"), array("q")
        for position, exchange in enumerate(exchanges):
            request = exchange.request
            fingerprint = matcher.fingerprint(request)
            self._routes.append(hash((request.host, request.path)))
            self._fingerprints.append(fingerprint)
            self.may_write.append(request.method not in ("GET", "HEAD", "OPTIONS"))
            calls.append(hash((fingerprint, key_of(request) or position)))
        self.next_attempt = Chains(calls).next
        self.is_retry = bytearray(len(exchanges))
        for position in self.next_attempt:
            if position != END:
                self.is_retry[position] = True
        self.groups = Chains(self._fingerprints)
        self._cursors: dict[int, int] = {}

    @cached_property
    def routes(self) -> Chains:
        return Chains(self._routes)

    def cursor(self, fingerprint: int) -> int:
        """The first position in the group that has not been passed."""
        position = self._cursors.get(fingerprint)
        return self.groups.first.get(fingerprint, END) if position is None else position

    def advance(self, fingerprint: int) -> int:
        """Passes the position at the group's cursor, and gives the next."""
        position = self._cursors[fingerprint] = self.groups.next[self.cursor(fingerprint)]
        return position


class Selection(Sequence[Exchange]):
    """Some of a recording's exchanges, read on demand."""

    def __init__(self, exchanges: Sequence[Exchange], positions: Sequence[int]) -> None:
        self._exchanges = exchanges
        self._positions = positions

    def __len__(self) -> int:
        return len(self._positions)

    @overload
    def __getitem__(self, index: int) -> Exchange: ...
    @overload
    def __getitem__(self, index: slice) -> "Selection": ...
    def __getitem__(self, index: int | slice) -> "Exchange | Selection":
        if isinstance(index, slice):
            return Selection(self._exchanges, self._positions[index])
        return self._exchanges[self._positions[index]]
