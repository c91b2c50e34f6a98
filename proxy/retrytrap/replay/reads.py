"""Plays reads: in recorded order, the last again and again, but none that the writes made would belie.

A read is about the ids in its request, or failing those its filters, or failing those its whole collection.
It fits when, of the writes about any of the same, all that were recorded before it have been made and none
that were recorded after. A write that overlapped it may go either way.
"""

import heapq
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from retrytrap.formats.forms import flatten
from retrytrap.formats.json import outline_of
from retrytrap.model.http import Request
from retrytrap.model.recording import Exchange
from retrytrap.providers import Providers, is_model_api
from retrytrap.providers.mcp.messages import unwrap
from retrytrap.providers.requests import ApiRequest
from retrytrap.providers.stripe.hosts import is_stripe
from retrytrap.replay.index import END, Index
from retrytrap.replay.outcomes import finished, may_have_acted

_STRIPE_ID = re.compile(r"[a-z]{2,10}_(?=\w*[A-Z0-9]|test_)\w+")
_VERSION = re.compile(r"v\d+(?:[a-z]+\d*)?|api|rest")
_FILTERS = ("email", "name", "lookup_key", "transfer_group")

Moment = tuple[float, int]  # a time and a position


class Misfit(NamedTuple):
    """Why a recorded read is not true now."""

    read: int  # seq
    write: int
    made: bool  # the write has been made and came after the read, or the reverse


class Reads:
    def __init__(self, index: Index, providers: Providers) -> None:
        self._index = index
        self._providers = providers
        self._last: dict[int, int] = {}  # by fingerprint: the read that may repeat
        # Writes are looked into only once they are on the wrong side of a read, so in order they cost nothing.
        self._unmade_unseen = bytearray([True]) * len(index.used)
        self._made_unseen = bytearray(len(index.used))
        self._unmade: dict[int, list[Moment]] = {}  # by subject: a heap, by finish
        self._latest_made: dict[int, Moment] = {}  # by subject: the latest start

    def note_write(self, position: int) -> None:
        self._made_unseen[position] = self._index.used[position]
        self._unmade_unseen[position] = False

    def play(self, request: Request, call: ApiRequest, fingerprint: int) -> Exchange | Misfit | None:
        """The recorded exchange to act out, or why an equal one will not do, or None if there is none."""
        index = self._index
        subjects = _read_subjects(request, call)
        misfit = None
        while (position := index.cursor(fingerprint)) != END:
            read = index.exchanges[position]
            misfit = self._misfit(read, subjects)
            if misfit and not misfit.made:
                break  # it may yet come true
            index.advance(fingerprint)
            if read.outcome.answer or fingerprint not in self._last:
                self._last[fingerprint] = position
            if not misfit:
                index.used[position] = True
                self._unmade_unseen[position] = False
                return read
        if fingerprint not in self._last:
            return misfit
        read = index.exchanges[self._last[fingerprint]]
        outdated = self._misfit(read, subjects)
        return (misfit or outdated) if outdated else _without_fault(read)

    def _misfit(self, read: Exchange, subjects: list[int]) -> Misfit | None:
        if not subjects:
            return None
        position = read.seq - 1
        self._look_around(position)
        for subject in subjects:
            made = self._latest_made.get(subject)
            if made and made > (finished(read), position):
                return Misfit(read.seq, made[1] + 1, made=True)
        for subject in subjects:
            unmade = self._unmade.get(subject)
            while unmade and self._index.used[unmade[0][1]]:
                heapq.heappop(unmade)
            if unmade and unmade[0] < (read.started, position):
                return Misfit(read.seq, unmade[0][1] + 1, made=False)
        return None

    def _look_around(self, position: int) -> None:
        for earlier in _drain(self._unmade_unseen, 0, position):
            if not self._index.may_write[earlier]:
                continue
            write = self._index.exchanges[earlier]
            moment = (finished(write), earlier)
            for subject in self._write_subjects(write):
                heapq.heappush(self._unmade.setdefault(subject, []), moment)
        for later in _drain(self._made_unseen, position, len(self._made_unseen)):
            write = self._index.exchanges[later]
            moment = (write.started, later)
            for subject in self._write_subjects(write):
                self._latest_made[subject] = max(moment, self._latest_made.get(subject, moment))

    def _write_subjects(self, write: Exchange) -> set[int]:
        request, answer = write.request, write.outcome.answer
        if not may_have_acted(write.outcome) or is_model_api(request):
            return set()
        call = self._providers.describe(request)
        if not call.write:
            return set()
        if call.mcp and answer:
            answer = unwrap(answer)
        document = outline_of(answer)
        made = document if isinstance(document, dict) else {}
        if not is_stripe(request.host):
            path = _segments(request)
            paths = [path, path[:-1], [*path, str(made.get("id"))], *([path[:-2]] if len(path) > 2 else [])]
            return {_subject(request.host, *each) for each in paths if each or not path}
        kinds = {f"{made.get('object')}s".rpartition(".")[2], *_segments(request)}
        if call.moves_money:
            kinds |= {"balance", "balance_transactions", "charges"}
        subjects = {_subject(kind) for kind in (*kinds, "events", "")}
        subjects |= {_subject(name) for name in _ids(request, call, *made.values())}
        return subjects | {_subject(name, made[name]) for name in _FILTERS if made.get(name)}


def _read_subjects(request: Request, call: ApiRequest) -> list[int]:
    if is_model_api(request) or (call.mcp and b"tools/call" not in request.body):
        return []
    if not is_stripe(request.host):
        return [_subject(request.host, *_segments(request))]
    ids = [_subject(name) for name in _ids(request, call)]
    filters = [_subject(name, call.params[name]) for name in _FILTERS if call.params.get(name)]
    path = [word for word in _segments(request) if word != "search"]
    return ids or filters or [_subject(path[-1] if path else "")]


def _subject(*words: object) -> int:
    return hash(tuple(map(str, words)))


def _segments(request: Request) -> list[str]:
    return [word for word in request.path.split("/") if word and not _VERSION.fullmatch(word)]


def _ids(request: Request, call: ApiRequest, *more: Any) -> set[str]:
    """The Stripe ids in a request, and among some more values. A list's cursor is not what it is about."""
    params = {name: value for name, value in call.params.items() if not name.endswith(("_after", "_before"))}
    values = [*_segments(request), *(value for _, value in flatten(params))]
    values += [value.get("id") if isinstance(value, dict) else value for value in more]
    return {value for value in values if isinstance(value, str) and _STRIPE_ID.fullmatch(value)}


def _drain(flags: bytearray, start: int, stop: int) -> Iterator[int]:
    """The flagged positions in a range, each unflagged as it is given."""
    while (start := flags.find(True, start, stop)) != -1:
        flags[start] = False
        yield start


def _without_fault(read: Exchange) -> Exchange:
    """A read that repeats meets no fault. A stale answer stays marked as one."""
    outcome = read.outcome
    if outcome.answer and not (outcome.fault and outcome.fault.kind == "stale-read"):
        outcome = replace(outcome, shown=None, delivered=True, fault=None)
    return replace(read, outcome=outcome)
