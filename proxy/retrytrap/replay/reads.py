"""Plays reads in recorded order, and repeats the last, but never gives one that this run's writes contradict.

The provider names the *subjects* that a read is about, and those that a write may change. Consider the recorded
writes that share a subject with a read. The read fits if this run has made all of those that came before it, and none
of those that came after. A write that overlapped the read counts for neither.
"""

import heapq
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from retrytrap.formats.json import outline_of
from retrytrap.model.faults import behaviour_of
from retrytrap.model.http import Request
from retrytrap.model.recording import Exchange
from retrytrap.providers import Providers
from retrytrap.providers.interface import ApiRequest, Subject
from retrytrap.providers.mcp import true_answer
from retrytrap.providers.model_apis import is_model_api
from retrytrap.replay.index import END, Index
from retrytrap.replay.outcomes import finished, may_have_acted

Moment = tuple[float, int]  # a time and a position


class OutdatedRead(NamedTuple):
    """Why a recorded read is not true now."""

    read: int  # the seq of the read
    write: int
    made: bool  # true if a later write has been made, false if an earlier one has not


class Reads:
    def __init__(self, index: Index, providers: Providers) -> None:
        self._index = index
        self._providers = providers
        self._last: dict[int, int] = {}  # for each fingerprint, the position of the read that may repeat
        # These flag the positions whose subjects have not been worked out yet. That is done only for a write that is
        # out of order with a read, so a replay in recorded order never needs it.
        self._unmade_unseen = bytearray([True]) * len(index.used)
        self._made_unseen = bytearray(len(index.used))
        # For each subject, a heap of the unmade writes by when they finished.
        self._unmade: dict[int, list[Moment]] = {}
        self._latest_made: dict[int, Moment] = {}  # for each subject, the made write that started last

    def note_write(self, position: int) -> None:
        self._made_unseen[position] = self._index.used[position]
        self._unmade_unseen[position] = False

    def play(
        self, request: Request, api_request: ApiRequest, fingerprint: int
    ) -> Exchange | OutdatedRead | None:
        """The recorded read to act out, or the reason why an equal one does not fit, or None if none is equal."""
        index = self._index
        subjects = self._read_subjects(request, api_request)
        misfit = None
        while (position := index.cursor(fingerprint)) != END:
            read = index.exchanges[position]
            misfit = self._misfit(read, subjects)
            if misfit and not misfit.made:
                break  # the read will fit once that write is made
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

    def _misfit(self, read: Exchange, subjects: list[int]) -> OutdatedRead | None:
        if not subjects:
            return None
        position = read.seq - 1
        self._look_around(position)
        for subject in subjects:
            made = self._latest_made.get(subject)
            if made and made > (finished(read), position):
                return OutdatedRead(read.seq, made[1] + 1, made=True)
        for subject in subjects:
            unmade = self._unmade.get(subject)
            while unmade and self._index.used[unmade[0][1]]:
                heapq.heappop(unmade)
            if unmade and unmade[0] < (read.started, position):
                return OutdatedRead(read.seq, unmade[0][1] + 1, made=False)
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
        request = write.request
        if not may_have_acted(write, self._providers) or is_model_api(request):
            return set()
        api_request = self._providers.describe(request)
        if not api_request.write:
            return set()
        document = outline_of(true_answer(write, api_request))
        made = document if isinstance(document, dict) else {}
        return set(map(_hashed, self._providers.at(request).subjects_of_write(request, api_request, made)))

    def _read_subjects(self, request: Request, api_request: ApiRequest) -> list[int]:
        if is_model_api(request) or (api_request.mcp and b"tools/call" not in request.body):
            return []
        return list(map(_hashed, self._providers.at(request).subjects_of_read(request, api_request)))


def _hashed(subject: Subject) -> int:
    return hash(tuple(map(str, subject)))


def _drain(flags: bytearray, start: int, stop: int) -> Iterator[int]:
    """Yields the flagged positions in a range, and clears their flags."""
    while (start := flags.find(True, start, stop)) != -1:
        flags[start] = False
        yield start


def _without_fault(read: Exchange) -> Exchange:
    """Removes the fault from a read that is being repeated. A stale answer keeps its fault, which marks it as stale."""
    outcome = read.outcome
    if outcome.answer and not behaviour_of(outcome.fault).stale:
        outcome = replace(outcome, shown=None, delivered=True, fault=None)
    return replace(read, outcome=outcome)
