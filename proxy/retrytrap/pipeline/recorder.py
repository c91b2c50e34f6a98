"""The only way from a run to its cassettes: redacts, journals, syncs and rotates."""

import asyncio
import contextlib
import uuid
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from retrytrap.cassette.journal import Journal
from retrytrap.errors import InputError
from retrytrap.model import Exchange, Header, Note, Request
from retrytrap.pipeline.clock import Clock
from retrytrap.pipeline.ends import Attempt
from retrytrap.profiles import Call
from retrytrap.redact import Redactor


@dataclass(frozen=True)
class Rotation:
    """When to go on in a new cassette of the same world."""

    size: float = float("inf")
    seconds: float = float("inf")


def numbered(path: Path, number: int) -> Path:
    """`name.cassette` for the first of a series, then `name-2.cassette` and so on."""
    return path if number == 1 else path.with_stem(f"{path.stem}-{number}")


class Recorder:
    def __init__(
        self,
        path: Path,
        header: Header,
        redactor: Redactor,
        *,
        force: bool = False,
        rotation: Rotation | None = None,
        on_finished: Callable[[Exchange, Call], None] = lambda exchange, call: None,
    ) -> None:
        self.clock = Clock()
        self.redactor = redactor
        self.paths = [path]
        self.exchanges = 0
        self.failure = ""  # why recording stopped; from then on nothing is forwarded
        self._rotation = rotation
        self._on_finished = on_finished
        self._journal = Journal(path, replace(header, created=self.clock.now()), force=force)
        self._open: Counter[Journal] = Counter()  # unfinished exchanges, which keep a cassette open
        self._unsynced: dict[Journal, asyncio.Task[None]] = {}

    def begin(self, raw: Request) -> tuple[Exchange, Journal]:
        """Journals a request. If this raises, the request must not be forwarded."""
        if self.failure:
            raise OSError(self.failure)
        request = self.redactor.request(raw)
        try:
            self._rotate_if_due()
            exchange = self._journal.request(request, self.clock.now())
        except (OSError, InputError) as error:
            self._fail(error)
            raise OSError(self.failure) from None
        self._open[self._journal] += 1
        self.exchanges += 1
        return exchange, self._journal

    async def synced(self, journal: Journal) -> None:
        """Returns once all journalled so far is on disk. Those who wait together share one sync."""
        if journal not in self._unsynced:
            self._unsynced[journal] = asyncio.create_task(self._sync(journal))
        await asyncio.shield(self._unsynced[journal])

    async def _sync(self, journal: Journal) -> None:
        """On the loop itself: a thread costs more than the sync, and requests that queue up share the next."""
        del self._unsynced[journal]
        try:
            journal.sync()
        except OSError as error:
            self._fail(error)
            raise OSError(self.failure) from None

    def save(self, attempt: Attempt) -> None:
        """Journals the outcome as it stands.

        This never raises: to withhold an answer that we cannot store would provoke a real retry.
        """
        try:
            clean = attempt.from_tape and not attempt.outcome.problem
            outcome = replace(attempt.outcome) if clean else self.redactor.outcome(attempt.outcome)
            attempt.journal.outcome(attempt.exchange.seq, outcome)
            attempt.exchange.outcome = outcome
        except Exception as error:
            self._fail(error)

    def release(self, attempt: Attempt) -> None:
        """Lets go of one hold on an attempt. After the last, its exchange is final."""
        attempt.holds -= 1
        if attempt.holds:
            return
        self._open[attempt.journal] -= 1
        if attempt.journal is not self._journal:
            self._close_if_idle(attempt.journal)
        self._on_finished(attempt.exchange, attempt.stored_call)

    def note(self, note: Note) -> None:
        try:
            self._journal.note(replace(note, text=self.redactor.text(note.text)))
        except OSError as error:
            self._fail(error)

    def rotate_when_idle(self) -> None:
        """Seals a cassette that has come of age, though no request has come to prompt it."""
        try:
            self._rotate_if_due()
        except InputError as error:
            self._fail(error)

    def _rotate_if_due(self) -> None:
        old, limit = self._journal, self._rotation
        if not limit or not old.exchanges:
            return
        if old.size >= limit.size or self.clock.now() - old.header.created >= limit.seconds:
            number = len(self.paths) + 1
            while (path := numbered(self.paths[0], number)).exists():
                number += 1
            self._journal = Journal(path, replace(old.header, id=uuid.uuid4().hex, created=self.clock.now()))
            self.paths.append(path)
            self._close_if_idle(old)

    def close(self) -> None:
        for journal in {*self._open, self._journal}:
            self._close(journal)

    def discard(self) -> None:
        """Removes the cassette of a run that could not start."""
        self._journal.close(seal=False)
        with contextlib.suppress(OSError):
            self._journal.path.unlink()

    def _close_if_idle(self, journal: Journal) -> None:
        if not self._open[journal]:
            self._close(journal)

    def _close(self, journal: Journal) -> None:
        self._open.pop(journal, None)
        journal.close(seal=not self.failure)
        if journal.failure:
            self._fail(journal.failure)

    def _fail(self, error: Exception) -> None:
        reason = getattr(error, "strerror", None) or self.redactor.text(f"{type(error).__name__}: {error}")
        self.failure = self.failure or f"{self._journal.path}: cannot write the cassette ({reason})"
