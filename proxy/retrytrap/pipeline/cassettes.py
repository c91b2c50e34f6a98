"""A session's cassette files: which one is being written, when to go on in the next, and the threads that write."""

import asyncio
import contextlib
import re
import threading
import uuid
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from queue import SimpleQueue

from msgspec.structs import replace

from retrytrap.cassette import long_bodies
from retrytrap.cassette.journal import Journal
from retrytrap.model.recording import Header
from retrytrap.pipeline.clock import Clock

_DRAFT_MARK = re.compile(r"\.new-[0-9a-f]{8}$")

# A write may return a job that completes it. That is run once for all the writes in the queue that return it.
Job = Callable[[], "Job | None"]
_Waiters = dict[asyncio.Future[None], Job | None]

_UNAWAITED_SECONDS = 0.02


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
        self.unfinished = 0  # the exchanges in progress, which keep it open
        self.journal: Journal | None = None  # once the file has been made

    def job(self, work: Callable[[Journal], object]) -> Job:
        """A job for the disk. It does nothing if the file could not be made, since that failure is already known."""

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
        self.failure: Exception | None = None  # the first failure, after which no cassette is sealed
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
        """Stores a long body in parts, and returns their offsets. A short body has none.

        Each part is synced at once, so that a write which comes meanwhile waits for at most one part.
        """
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


class Disk:
    """Does a run's disk work in order, on threads, so that a slow disk holds up only those who must wait for it.

    Waking a thread costs far more than a write. So writes are queued, and a thread is woken when someone waits for
    them, or after a moment. All who begin to wait in one turn of the event loop share that wake-up.
    """

    def __init__(self, on_error: Callable[[Exception], None]) -> None:
        """`on_error` is called on a thread, before anyone who waits for the job goes on."""
        self._on_error = on_error
        self._writes: deque[Job] = deque()
        self._writing = threading.Lock()
        self._timer: asyncio.TimerHandle | None = None
        # There are two threads, so that writes go on during a sync.
        self._writer, self._syncer = _Thread(self._work), _Thread(self._work)

    @property
    def backlog(self) -> int:
        return len(self._writes)

    def write(self, job: Job) -> None:
        self._writes.append(job)
        if not self._timer:
            self._timer = asyncio.get_running_loop().call_later(_UNAWAITED_SECONDS, self._write_unawaited)

    def written(self) -> asyncio.Future[None]:
        """A future that is done once every write so far has been made."""
        return self._writer.ask(None)

    def sync(self, job: Job) -> asyncio.Future[None]:
        """Runs the job after every write and sync so far."""
        return self._syncer.ask(job)

    def stop(self) -> None:
        self._writer.stop()
        self._syncer.stop()

    def _write_unawaited(self) -> None:
        self._timer = None
        if self._writes:
            self.written()

    def _work(self, syncs: list[Job]) -> None:
        with self._writing:
            endings = [self._run(self._writes.popleft()) for _ in range(len(self._writes))]
            for job in dict.fromkeys(filter(None, endings)):
                self._run(job)
        for job in syncs:
            self._run(job)

    def _run(self, job: Job) -> Job | None:
        try:
            return job()
        except Exception as error:
            self._on_error(error)
            return None


class _Thread:
    def __init__(self, work: Callable[[list[Job]], None]) -> None:
        self._work = work
        self._gathered: _Waiters = {}
        self._batches: SimpleQueue[_Waiters] = SimpleQueue()
        threading.Thread(target=self._serve, name="retrytrap disk", daemon=True).start()

    def ask(self, job: Job | None) -> asyncio.Future[None]:
        loop = asyncio.get_running_loop()
        if not self._gathered:
            loop.call_soon(self._hand_over)
        self._gathered[done := loop.create_future()] = job
        return done

    def stop(self) -> None:
        self._hand_over()
        self._batches.put({})

    def _hand_over(self) -> None:
        if self._gathered:
            self._batches.put(self._gathered)
            self._gathered = {}

    def _serve(self) -> None:
        while batch := self._batches.get():
            self._work(list(filter(None, batch.values())))
            with contextlib.suppress(RuntimeError):  # the loop has closed
                next(iter(batch)).get_loop().call_soon_threadsafe(finish, *batch)


def finish(*futures: asyncio.Future[None]) -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)
