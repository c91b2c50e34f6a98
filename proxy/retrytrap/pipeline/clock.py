"""A run's time, and its stalls.

A client that we keep waiting times out and retries, so a stall of ours can cause a duplicate, and must be noticed.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator

from retrytrap.model.recording import STALL_SECONDS, Note

POLL_SECONDS = 0.02
# A pause between the steps of long work. An event loop that never rests keeps the disk's threads from running.
REST_SECONDS = 0.001

_TICK_SECONDS = 0.05
# An agent that hangs up sooner than this never meant to read the answer.
_LEAST_TIMEOUT_SECONDS = 0.1
# After the event loop has lagged this long, a request and its hang-up may have been read together.
_BLINDING_LAG_SECONDS = 1.0


class Clock:
    """Unix time that never repeats or goes back, and waits that end early when the run does."""

    def __init__(self) -> None:
        self.closing = False
        self._epoch = time.time() - time.monotonic()
        self._last = 0.0

    def now(self) -> float:
        self._last = max(self._epoch + time.monotonic(), self._last + 1e-6)
        return self._last

    async def wait(self, seconds: float, as_long_as: Callable[[], bool] = lambda: True) -> None:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0 and as_long_as() and not self.closing:
            await asyncio.sleep(min(left, POLL_SECONDS))


class Stalls:
    """Notes in the cassette each time that we have kept an agent waiting for long."""

    def __init__(self, clock: Clock, note: Callable[[Note], None]) -> None:
        self._clock = clock
        self._note = note
        self._timer: asyncio.TimerHandle | None = None
        self._due = float("inf")
        self._last_lag = self._last_lag_ended = 0.0

    def watch_loop(self) -> None:
        """A timer that fires late shows that the event loop was held up, whatever held it."""
        if (lag := self._clock.now() - self._due) >= STALL_SECONDS:
            self._last_lag, self._last_lag_ended = lag, self._due + lag
            self._record(self._due, "its process was busy or suspended")
        self._due = self._clock.now() + _TICK_SECONDS
        self._timer = asyncio.get_running_loop().call_later(_TICK_SECONDS, self.watch_loop)

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()

    @property
    def recent_lag(self) -> float:
        """For how long the loop was held up, if that has only just ended. Otherwise 0."""
        now = self._clock.now()
        if now - self._due >= STALL_SECONDS:
            return now - self._due
        return self._last_lag if now - self._last_lag_ended < STALL_SECONDS else 0

    @contextlib.contextmanager
    def waiting(self, why: str) -> Iterator[None]:
        """Notes a stall if the block keeps one request waiting for long, though the event loop goes on."""
        began = self._clock.now()
        try:
            yield
        finally:
            if self._clock.now() - began - self.recent_lag >= STALL_SECONDS:
                self._record(began, why)

    def _record(self, began: float, why: str) -> None:
        self._note(Note(kind="stall", at=began, seconds=round(self._clock.now() - began, 3), text=why))


class Wait:
    """An agent's wait for one request to be forwarded."""

    def __init__(self, stalls: Stalls, listening: Callable[[], bool]) -> None:
        self._stalls = stalls
        self._listening = listening
        self._loop = asyncio.get_running_loop()
        lag = stalls.recent_lag
        self._began = self._loop.time() - lag
        self._was_waiting = lag >= _BLINDING_LAG_SECONDS
        self._timer: asyncio.TimerHandle | None = None

    def watch(self) -> None:
        """Checks shortly whether the agent is still there, to tell a time-out from a client that never waited."""
        self._timer = self._loop.call_later(_LEAST_TIMEOUT_SECONDS, self._look)

    def end(self) -> None:
        if self._timer:
            self._timer.cancel()

    def timed_out(self) -> bool:
        """Whether the agent has hung up, as far as we can tell, because we took too long."""
        if self._listening() or self._loop.time() - self._began < STALL_SECONDS:
            return False
        return self._was_waiting or self._stalls.recent_lag >= _BLINDING_LAG_SECONDS

    def _look(self) -> None:
        self._was_waiting |= self._listening()
