"""An index of a recording's requests. It holds a few numbers for each exchange, and the exchanges stay on disk."""

import math
import time
from array import array
from collections.abc import Callable, Iterator

from retrytrap.model.http import Request
from retrytrap.model.recording import Recording
from retrytrap.providers import Providers
from retrytrap.providers.idempotency import is_filtered_key
from retrytrap.replay.matching import Matcher

END = -1


class OutOfTime(Exception):
    """Indexing has used up its slice of time. Nothing was played, so the caller can ask again."""


class Chains:
    """Links the positions that have the same label into a list, in recorded order.

    A look-up that reaches the end of what is known calls `grow`, which labels one more position or returns False.
    """

    def __init__(self, grow: Callable[[], bool]) -> None:
        self._grow = grow
        self._first: dict[int, int] = {}
        self._last: dict[int, int] = {}  # maps the first position of a chain to its last, if they differ
        self._next = array("i")

    def add(self, label: int) -> bool:
        """Labels the next position. Returns whether an earlier one had that label."""
        position = len(self._next)
        self._next.append(END)
        if (first := self._first.setdefault(label, position)) == position:
            return False
        self._next[self._last.get(first, first)] = self._last[first] = position
        return True

    def first(self, label: int) -> int:
        while label not in self._first and self._grow():
            pass
        return self._first.get(label, END)

    def next(self, position: int) -> int:
        while self._next[position] == END and self._grow():
            pass
        return self._next[position]

    def walk(self, label: int) -> Iterator[int]:
        position = self.first(label)
        while position != END:
            yield position
            position = self.next(position)


class Index:
    """Chains the recorded requests in three ways.

    `groups` links the requests that have one fingerprint. `calls` links those of a group that also share an
    idempotency key, which are the attempts of one call. `_routes` links those that have one host and path.

    The recording is read only as far as a look-up needs, so a replay in recorded order starts at once.
    """

    def __init__(self, recording: Recording, matcher: Matcher, providers: Providers) -> None:
        self.exchanges = exchanges = recording.exchanges
        self.used = bytearray(len(exchanges))
        self.is_retry = bytearray()
        self.may_write = bytearray()
        self.groups, self.calls, self._routes = (Chains(self._grow) for _ in range(3))
        # A cassette can give a request without reading its answer, which may be very long.
        self._request_at: Callable[[int], Request] = getattr(
            exchanges, "request_at", lambda position: exchanges[position].request
        )
        self._matcher = matcher
        self._providers = providers
        self._is_foreign = bool(recording.foreign)
        self._passed: dict[int, int] = {}
        self.deadline = math.inf  # indexing raises OutOfTime once the monotonic clock is past this

    def key_of(self, recorded: Request) -> str:
        """A recorded request's idempotency key, unless another recorder has filtered it out."""
        key = self._providers.describe(recorded).key
        return "" if self._is_foreign and is_filtered_key(key) else key

    def holds(self, fingerprint: int) -> bool:
        return self.groups.first(fingerprint) != END

    def on_route_of(self, request: Request) -> Iterator[int]:
        """The positions of the requests that have its host and path."""
        return self._routes.walk(hash((request.host, request.path)))

    def cursor(self, fingerprint: int) -> int:
        """The first position in the group that has not been passed."""
        passed = self._passed.get(fingerprint)
        return self.groups.first(fingerprint) if passed is None else self.groups.next(passed)

    def advance(self, fingerprint: int) -> None:
        """Moves the group's cursor on to its next position."""
        self._passed[fingerprint] = self.cursor(fingerprint)

    def check_deadline(self) -> None:
        if time.monotonic() > self.deadline:
            raise OutOfTime

    def _grow(self) -> bool:
        position = len(self.is_retry)
        if position == len(self.used):
            return False
        request = self._request_at(position)
        fingerprint = self._matcher.fingerprint(request)
        self.groups.add(fingerprint)
        self._routes.add(hash((request.host, request.path)))
        self.is_retry.append(self.calls.add(hash((fingerprint, self.key_of(request) or position))))
        self.may_write.append(request.method not in ("GET", "HEAD", "OPTIONS"))
        self.check_deadline()
        return True
