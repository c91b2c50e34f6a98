"""A session's cassette files: the one being written, and when to go on in the next."""

import asyncio
import contextlib
import re
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from retrytrap.cassette import long_bodies
from retrytrap.cassette.journal import Journal
from retrytrap.model.recording import Header
from retrytrap.pipeline.clock import Clock
from retrytrap.pipeline.disk import Disk, Job

_DRAFT_MARK = re.compile(r"\.new-[0-9a-f]{8}$")


@dataclass(frozen=True)
class Rotation:
    """When to go on in a new cassette of the same world."""

    size: float = float("inf")
    seconds: float = float("inf")


def new_draft(path: Path) -> Path:
    """Where to record what is to replace this cassette."""
    return path.with_name(f"{path.stem}.new-{uuid.uuid4().hex[:8]}{path.suffix or '.cassette'}")


def numbered(path: Path, number: int) -> Path:
    """`name.cassette` for the first of a series, then `name-2.cassette` and so on, even after a draft."""
    return path if number == 1 else path.with_stem(f"{_DRAFT_MARK.sub('', path.stem)}-{number}")


class OpenCassette:
    """The event loop's view of one file, which is ahead of the disk's."""

    def __init__(self, header: Header) -> None:
        self.header = header
        self.exchanges = 0
        self.unfinished = 0  # exchanges that keep it open
        self.journal: Journal | None = None  # once the file has been made

    def job(self, work: Callable[[Journal], object]) -> Job:
        """If the file could not be made, that failure is known already."""

        def job() -> None:
            if self.journal:
                work(self.journal)

        return job

    def append(self, work: Callable[[Journal], object]) -> Job:
        """As `job`, for a record that may share one write with the others in the disk's queue."""

        def job() -> Job | None:
            if self.journal:
                self.journal.gather()
                work(self.journal)
            return self.journal.flush if self.journal else None

        return job


class Cassettes:
    def __init__(self, path: Path, header: Header, clock: Clock, rotation: Rotation | None) -> None:
        self.current = OpenCassette(replace(header, created=clock.now()))
        self.current.journal = Journal(path, self.current.header)
        self.paths = [path]
        self.failure: Exception | None = None  # the first. From then on, no cassette is sealed
        self.disk = Disk(self.fail)
        self._clock = clock
        self._rotation = rotation
        self._open = {self.current}

    def fail(self, error: Exception) -> None:
        self.failure = self.failure or error.with_traceback(None)

    def rotate_if_due(self) -> None:
        old, limit = self.current, self._rotation
        if not limit or not old.exchanges or not old.journal or self.failure:
            return
        if old.journal.size >= limit.size or self._clock.now() - old.header.created >= limit.seconds:
            self.current = OpenCassette(replace(old.header, id=uuid.uuid4().hex, created=self._clock.now()))
            self._open.add(self.current)
            self.disk.write(partial(self._create, self.current))
            self._close_if_over(old)

    async def write_parts(
        self, cassette: OpenCassette, body: bytes, write: Callable[[Journal, bytes], int]
    ) -> list[int]:
        """Syncs each, so that a write which comes meanwhile has at most one part to wait for. A short body has none."""
        offsets: list[int] = []

        def write_next(journal: Journal) -> None:
            start = len(offsets) * long_bodies.PART
            offsets.append(write(journal, body[start : start + long_bodies.PART]))

        for _ in range(0, len(body), long_bodies.PART) if len(body) > long_bodies.PART else ():
            self.disk.write(cassette.job(write_next))
            await self.disk.sync(cassette.job(Journal.sync))
        return offsets

    def release(self, cassette: OpenCassette) -> None:
        cassette.unfinished -= 1
        self._close_if_over(cassette)

    async def close(self) -> None:
        self._rotation = None
        closed = [self._close(cassette) for cassette in list(self._open)]
        self.disk.stop()
        await asyncio.gather(*closed)

    def discard(self) -> None:
        """Removes the cassette of a run in which nothing happened."""
        with contextlib.suppress(OSError):
            self.paths[-1].unlink()

    def _create(self, cassette: OpenCassette) -> None:
        number = len(self.paths) + 1
        while (path := numbered(self.paths[0], number)).exists():
            number += 1
        cassette.journal = Journal(path, cassette.header)
        self.paths.append(path)

    def _close_if_over(self, cassette: OpenCassette) -> None:
        if cassette is not self.current and not cassette.unfinished and cassette in self._open:
            self._close(cassette)

    def _close(self, cassette: OpenCassette) -> asyncio.Future[None]:
        self._open.remove(cassette)
        return self.disk.sync(cassette.job(self._seal))

    def _seal(self, journal: Journal) -> None:
        journal.close(seal=not self.failure)
        if journal.failure:
            self.fail(journal.failure)
