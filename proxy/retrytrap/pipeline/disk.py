"""Does a run's disk work in order, on threads, so that a slow disk holds up only those who must wait for it."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from queue import SimpleQueue

Job = Callable[[], object]


class _Thread:
    """Runs jobs in order. An executor costs three times as much for each."""

    def __init__(self, on_error: Callable[[Exception], None]) -> None:
        self.jobs: SimpleQueue[Job | None] = SimpleQueue()
        self._on_error = on_error
        threading.Thread(target=self._work, name="retrytrap disk", daemon=True).start()

    def _work(self) -> None:
        while job := self.jobs.get():
            try:
                job()
            except Exception as error:
                self._on_error(error)
            del job  # it may hold a long body


class Disk:
    def __init__(self, on_error: Callable[[Exception], None]) -> None:
        """`on_error` is called on a thread, before anyone who waits for the job goes on."""
        # Apart, so that appends go on during a sync.
        self._writer, self._syncer = _Thread(on_error), _Thread(on_error)

    @property
    def backlog(self) -> int:
        return self._writer.jobs.qsize()

    def write(self, job: Job) -> None:
        self._writer.jobs.put(job)

    def written(self) -> asyncio.Future[None]:
        """Done once every write so far is."""
        done = asyncio.get_running_loop().create_future()
        self.write(lambda: _finish_from_thread(done))
        return done

    def sync(self, job: Job) -> asyncio.Future[None]:
        """Runs the job after every write and sync so far."""
        done = asyncio.get_running_loop().create_future()

        def hand_on() -> None:
            self._syncer.jobs.put(job)
            self._syncer.jobs.put(lambda: _finish_from_thread(done))

        self.write(hand_on)
        return done

    def stop(self) -> None:
        self.write(lambda: self._syncer.jobs.put(None))
        self._writer.jobs.put(None)


def finish(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


def _finish_from_thread(future: asyncio.Future[None]) -> None:
    with contextlib.suppress(RuntimeError):  # the loop has closed
        future.get_loop().call_soon_threadsafe(finish, future)
