"""Does a run's disk work in order, on threads, so that a slow disk holds up only those who must wait for it.

To wake a thread costs far more than a write. So writes are queued, and a thread is woken when someone waits for
them, or after a moment. All who come to wait in one turn of the event loop share it.
"""

import asyncio
import contextlib
import threading
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue

# A write may return a job that completes it. That is run once for all the writes in the queue that return it.
Job = Callable[[], "Job | None"]
_Waiters = dict[asyncio.Future[None], Job | None]

_UNAWAITED_SECONDS = 0.02


class Disk:
    def __init__(self, on_error: Callable[[Exception], None]) -> None:
        """`on_error` is called on a thread, before anyone who waits for the job goes on."""
        self._on_error = on_error
        self._writes: deque[Job] = deque()
        self._writing = threading.Lock()
        self._timer: asyncio.TimerHandle | None = None
        # Apart, so that writes go on during a sync.
        self._writer, self._syncer = _Thread(self._work), _Thread(self._work)

    @property
    def backlog(self) -> int:
        return len(self._writes)

    def write(self, job: Job) -> None:
        self._writes.append(job)
        if not self._timer:
            self._timer = asyncio.get_running_loop().call_later(_UNAWAITED_SECONDS, self._write_unawaited)

    def written(self) -> asyncio.Future[None]:
        """Done once every write so far is."""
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
