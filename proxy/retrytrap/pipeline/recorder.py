"""The only way from a run to its cassettes: redacts and journals, in order, and never blocks the event loop.

Who waits for the disk follows from what is at stake. A write is not forwarded until it is synced. A read and
an answer wait only a moment for their record, since to hold them longer would provoke a retry. Nobody waits for a
long body to be redacted: see `backlog`.
"""

import asyncio
from collections.abc import Callable
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from retrytrap.cassette.journal import Journal
from retrytrap.formats.compression import is_long
from retrytrap.model.http import LONG_BODY, Request
from retrytrap.model.recording import Exchange, Header, Note, Outcome
from retrytrap.pipeline.backlog import (
    Backlog,
    CassetteEntry,
    LongAnswers,
    keyed_hash,
    outcome_outline,
    request_outline,
)
from retrytrap.pipeline.cassettes import Cassettes, OpenCassette, Rotation, finish
from retrytrap.pipeline.clock import Clock, Stalls
from retrytrap.pipeline.sites import Sites
from retrytrap.providers.interface import ApiRequest
from retrytrap.redact import Redactor
from retrytrap.redact.workers import Workers

_SLOW_DISK = "the disk was slow"
_LONG_REDACTION = "a long body had to be redacted"
_MOST_WAIT_SECONDS = 0.08
# Records that may wait in memory. Past this, everyone waits for the disk.
_MOST_UNWRITTEN = 2000
# A conversation of this many bytes will soon need a worker, and a cold one would keep the agent waiting too long.
_NEARLY_LONG = LONG_BODY * 3 // 4


class Recorder:
    def __init__(
        self,
        path: Path,
        header: Header,
        redactor: Redactor,
        *,
        clock: Clock | None = None,
        rotation: Rotation | None = None,
        on_finished: Callable[[Exchange, ApiRequest], None] = lambda exchange, api_request: None,
    ) -> None:
        """Creates the cassette, and so blocks."""
        self.clock = clock or Clock()
        self.stalls = Stalls(self.clock, self.note)
        self.redactor = redactor
        self.cassettes = Cassettes(path, header, self.clock, rotation)
        self.exchanges = 0
        self.closed = False
        self.sites: Sites | None = None
        self._disk = self.cassettes.disk
        self._long_answers = LongAnswers(redactor, self.cassettes)
        self._backlog = Backlog(self.cassettes.fail)
        self._workers = Workers(redactor, 1)  # the backlog's own, so that it never waits behind answers
        self._on_finished = on_finished

    @property
    def failure(self) -> str:
        """Why recording stopped, if it has. From then on nothing is forwarded."""
        if not (error := self.cassettes.failure):
            return ""
        if isinstance(error, MemoryError):
            reason = "out of memory"
        else:
            reason = getattr(error, "strerror", None) or self.redactor.text(
                f"{type(error).__name__}: {error}"
            )
        return f"{self.cassettes.paths[-1]}: cannot write the cassette ({reason})"

    async def begin(self, raw: Request) -> CassetteEntry:
        """Starts to journal a request. If this raises, the request must not be forwarded."""
        site = self.sites.of(raw) if self.sites else None
        redacted = self.redactor.text
        site = site and replace(site, line=redacted(site.line), callers=tuple(map(redacted, site.callers)))
        if late := bool((long := is_long(raw)) or self._backlog):
            with self.stalls.waiting(_LONG_REDACTION):
                body_hash = await asyncio.to_thread(keyed_hash, raw) if long else keyed_hash(raw)
                await self._backlog.room_for(len(raw.body))
            request = request_outline(raw, body_hash, self.redactor)
        else:
            request = self.redactor.request(raw)
        self._check()
        self.cassettes.rotate_if_due()
        cassette, started = self.cassettes.current, self.clock.now()
        self._disk.write(cassette.append(lambda journal: journal.request(request, started, site)))
        cassette.exchanges += 1
        cassette.unfinished += 1
        self.exchanges += 1
        exchange = Exchange(seq=cassette.exchanges, started=started, request=request, site=site)
        entry = CassetteEntry(exchange, cassette)
        if late:
            self._backlog.add(partial(self._complete, entry, raw, long=long), len(raw.body))
        return entry

    async def redacted(self, entry: CassetteEntry, raw: Request) -> Request:
        """The whole request as it is stored, for those who must match it with a recorded one."""
        if entry.is_outline:
            with self.stalls.waiting(_LONG_REDACTION):
                await self._backlog.caught_up()
            self._check()
        elif len(entry.exchange.request.body) > _NEARLY_LONG:
            self._workers.warm_up(raw)
        return entry.exchange.request

    async def synced(self, cassette: OpenCassette) -> None:
        """Returns once all that was journalled so far is on disk. Raises if it is not."""
        with self.stalls.waiting(_SLOW_DISK):
            await self._disk.sync(cassette.job(Journal.sync))
        self._check()

    async def written(self) -> None:
        """Gives the disk a moment to take all that was journalled so far. Raises if it has refused."""
        await self._wait_for_disk()
        self._check()

    def save(self, entry: CassetteEntry, outcome: Outcome, *, redacted: bool) -> None:
        """Journals the outcome as it stands.

        This never raises: to withhold an answer that we cannot store would provoke a real retry.
        """
        if not self._backlog:
            return self._save(entry, outcome, redacted=redacted)
        self._write_outcome(entry, outcome_outline(outcome))
        size = sum(len(each.body) for each in (outcome.answer, outcome.shown) if each)
        self._backlog.add(partial(self._save_in_turn, entry, replace(outcome), redacted=redacted), size)

    async def showable(self, entry: CassetteEntry, *, replayed: bool) -> None:
        """Returns when the agent may see what was saved."""
        for long in () if self._backlog else entry.long_answers:
            with self.stalls.waiting(_LONG_REDACTION):
                await long.showable.wait()
        if not replayed or self._disk.backlog > _MOST_UNWRITTEN:
            await self._wait_for_disk()

    def finish(
        self, entry: CassetteEntry, outcome: Outcome, describe: Callable[[Request], ApiRequest]
    ) -> None:
        """Ends the exchange. The outcome that was saved last is final."""

        def step() -> None:
            if entry.long_answers:
                self._long_answers.finish(entry, outcome)
            else:
                self.cassettes.release(entry.cassette)
            if len(entry.exchange.request.body) <= LONG_BODY:
                self._on_finished(entry.exchange, describe(entry.exchange.request))

        self._in_turn(step)

    def note(self, note: Note) -> None:
        self._in_turn(lambda: self._write_note(replace(note, text=self.redactor.text(note.text))))

    async def long_note(self, note: Note) -> None:
        """As `note`, for one that may be long."""

        async def step() -> None:
            self._write_note(replace(note, text=await self._workers.redact(note.text)))

        if len(note.text) <= LONG_BODY:
            return self.note(note)
        self._backlog.add(step, len(note.text))
        await self._backlog.caught_up()

    async def flush(self) -> None:
        """Returns once a reader of the cassettes would find all that has happened."""
        await self._backlog.caught_up()
        await self._long_answers.flush()
        if not self.closed:
            await self._disk.written()

    async def close(self) -> None:
        if self.closed:
            return
        await self.flush()
        self.stalls.stop()
        self.closed = True
        await asyncio.gather(
            self.cassettes.close(), self._workers.close(), self._long_answers.workers.close()
        )

    def _in_turn(self, step: Callable[[], None]) -> None:
        self._backlog.add(step) if self._backlog else step()

    async def _complete(self, entry: CassetteEntry, raw: Request, *, long: bool) -> None:
        """Journals the whole request in place of its outline."""
        outline, cassette = replace(entry.exchange), entry.cassette
        whole = await self._workers.redact(raw) if long else self.redactor.request(raw)
        offsets = await self.cassettes.write_parts(
            cassette, whole.body, lambda journal, part: journal.request_part(outline, part)
        )
        self._disk.write(cassette.append(lambda journal: journal.whole_request(outline, whole, offsets)))
        entry.exchange.request = whole

    def _save(self, entry: CassetteEntry, outcome: Outcome, *, redacted: bool) -> None:
        try:
            shortened = self._long_answers.shortened
            answer = outcome.answer and shortened(entry, outcome.answer, redacted=redacted)
            shown = outcome.shown and shortened(entry, outcome.shown, redacted=redacted)
            stored = replace(outcome, answer=answer, shown=shown)
            if stored.problem or not redacted:
                stored = self.redactor.outcome(stored)
            entry.exchange.outcome = stored
            self._write_outcome(entry, stored)
        except Exception as error:
            self.cassettes.fail(error)

    async def _save_in_turn(self, entry: CassetteEntry, outcome: Outcome, *, redacted: bool) -> None:
        """Saves, and holds the backlog until a long answer's secrets are known, as the agent would have been held."""
        self._save(entry, outcome, redacted=redacted)
        for long in entry.long_answers:
            await long.showable.wait()

    def _write_outcome(self, entry: CassetteEntry, outcome: Outcome) -> None:
        self._disk.write(entry.cassette.append(lambda journal: journal.outcome(entry.exchange.seq, outcome)))

    def _check(self) -> None:
        if self.failure or self.closed:
            raise OSError(self.failure)

    async def _wait_for_disk(self) -> None:
        written = self._disk.written()
        if self._disk.backlog > _MOST_UNWRITTEN:
            with self.stalls.waiting(_SLOW_DISK):
                return await written
        timer = written.get_loop().call_later(_MOST_WAIT_SECONDS, finish, written)
        await written
        timer.cancel()

    def _write_note(self, note: Note) -> None:
        self._disk.write(self.cassettes.current.job(lambda journal: journal.note(note)))
