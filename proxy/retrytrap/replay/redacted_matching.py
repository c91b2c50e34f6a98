"""Finds the recorded request that differs from the present one only by redaction.

What is redacted depends on what the run has met, and on the release that recorded it. So a value may be plain
in the recording and a placeholder now, or the reverse.
"""

import json
from array import array
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from retrytrap.model.http import Request
from retrytrap.model.recording import Header
from retrytrap.redact import Redactor
from retrytrap.redact.placeholders import MARK, PLACEHOLDER, untagged
from retrytrap.replay.credentials import names_credential
from retrytrap.replay.index import END, Index
from retrytrap.replay.matching import Matcher
from retrytrap.replay.placeholders import FieldComparison, decoded, shows_nothing

# These bounds make a search cost the same in a recording of any length.
_NEAR = 12
_MOST_FAR = 1000
_MOST_FAR_BYTES = 8 * 2**20
_MOST_RENAMED = 32

Values = dict[str, list[str]]


def holds_placeholder(request: Request) -> bool:
    return PLACEHOLDER.search(f"{request.target} {request.body.decode('latin-1')}") is not None


class RedactedMatcher:
    def __init__(self, index: Index, matcher: Matcher, header: Header) -> None:
        self._index = index
        self._matcher = matcher
        self._redactor = Redactor()  # for a recording that was redacted less than it would be today
        # Maps a request's fingerprint to that of the recorded request which it last matched.
        self._latest: dict[int, int] = {}
        self._by_key: dict[tuple[int, str], int] = {}
        self._given = set(_uncheckable_in(json.dumps([header.scenario, header.command])))
        self._unread = array("i")  # positions that were played, but not yet searched for placeholders

    def note_played(self, position: int) -> None:
        self._unread.append(position)

    def find(self, request: Request, fingerprint: int, key: str, around: int) -> int | None:
        """The fingerprint to play in place of one that is not recorded. A retry keeps that of its first attempt."""
        index = self._index
        found = self._by_key.get((fingerprint, key))
        if found is None:
            found = self._latest.get(fingerprint)
            if found is None:
                found = self._first(request, self._candidates(request, around))
            elif (next_equal := index.cursor(found)) == END or index.used[next_equal]:
                found = self.unused(request, found, around) or found
        if found is not None:
            self._latest[fingerprint] = found
            if key:
                self._by_key[fingerprint, key] = found
        return found

    def unused(self, request: Request, tried: int, around: int) -> int | None:
        """The fingerprint of another request like this one, near the last played, that is still to be played."""
        index = self._index
        waiting = (index.exchanges[at].request for at in self._near(around) if not index.used[at])
        redacted = waiting if holds_placeholder(request) else filter(holds_placeholder, waiting)
        return self._first(request, (each for each in redacted if self._matcher.fingerprint(each) != tried))

    def _near(self, around: int) -> range:
        return range(max(around - _NEAR, 0), min(around + _NEAR + 1, len(self._index.used)))

    def _candidates(self, request: Request, around: int) -> Iterator[Request]:
        """Yields the recorded requests to compare, unplayed ones first.

        Those far from `around` are read only if this request or a nearby one holds a placeholder.
        """
        index = self._index
        near = {*self._near(around), *islice(index.on_route_of(request), _NEAR)}
        requests = {position: index.exchanges[position].request for position in sorted(near)}
        yield from (each for position, each in requests.items() if not index.used[position])
        if any(
            holds_placeholder(each) for each in (request, *requests.values()) if each.host == request.host
        ):
            yield from self._far(around)
        yield from (each for position, each in requests.items() if index.used[position])

    def _far(self, around: int) -> Iterator[Request]:
        used, size = self._index.used, 0
        for position in islice(chain(_unused(used, around, len(used)), _unused(used, 0, around)), _MOST_FAR):
            exchange = self._index.exchanges[position]
            yield exchange.request
            answer = exchange.outcome.answer
            size += len(exchange.request.body) + (len(answer.body) if answer else 0)
            if size > _MOST_FAR_BYTES:
                return

    def _first(self, request: Request, candidates: Iterable[Request]) -> int | None:
        now = None
        for recorded in candidates:
            if (recorded.method, recorded.authority) == (request.method, request.authority):
                now = now or self._matcher.stored(request)
                if self._is_alike(recorded, request, *now):
                    return self._matcher.fingerprint(recorded)
        return None

    def _is_alike(self, recorded: Request, request: Request, path: str, values: Values) -> bool:
        old_path, old_values = self._matcher.stored(recorded)
        # A value may hold a slash only if that was escaped.
        in_path = FieldComparison(
            "path", self._was_given, slashes=recorded.path.count("/") == request.path.count("/")
        )
        if len(old_values) != len(values):
            return False
        if not in_path.matches(old_path, path) and not (
            MARK in path and self._redacted_again(recorded)[0] == path
        ):
            return False
        renamed = [name for name in values if name not in old_values]  # a field's name can hold a secret too
        again: Values | None = None
        for old_name, old in old_values.items():
            name = old_name if old_name in values else self._renaming(old_name, renamed)
            if name is None:
                return False
            if self._same_values(name, old, values[name]):
                continue
            if not any(PLACEHOLDER.search(decoded(value)) for value in values[name]):
                return False
            again = again or self._redacted_again(recorded)[1]
            if not self._same_values(name, again.get(name, []), values[name]):
                return False
        return True

    def _redacted_again(self, recorded: Request) -> tuple[str, Values]:
        return self._matcher.stored(self._redactor.request(recorded))

    def _renaming(self, old_name: str, renamed: list[str]) -> str | None:
        for name in renamed[:_MOST_RENAMED]:
            if FieldComparison("name", self._was_given).matches(old_name, name):
                renamed.remove(name)
                return name
        return None

    def _same_values(self, name: str, recorded: list[str], now: list[str]) -> bool:
        if recorded == now or len(recorded) != len(now):
            return recorded == now
        field = FieldComparison(name, self._was_given)
        return all(
            (MARK in old and names_credential(name)) or field.matches(old, new)
            for old, new in zip(recorded, now, strict=True)
        )

    def _was_given(self, placeholder: str) -> bool:
        while placeholder not in self._given and self._unread:
            if seen := self._index.exchanges[self._unread.pop()].outcome.seen:
                self._given.update(_uncheckable_in(f"{seen.headers} {seen.body.decode('latin-1')}"))
        return placeholder in self._given


def _uncheckable_in(text: str) -> Iterator[str]:
    return filter(shows_nothing, map(untagged, PLACEHOLDER.findall(text)))


def _unused(used: bytearray, start: int, stop: int) -> Iterator[int]:
    while (start := used.find(False, start, stop)) != -1:
        yield start
        start += 1
