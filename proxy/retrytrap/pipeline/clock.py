"""Time, as a run sees it."""

import asyncio
import time
from collections.abc import Callable

POLL_SECONDS = 0.02
# Between the steps of long work. An event loop that never rests keeps the disk's threads from running.
REST_SECONDS = 0.001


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
