"""Holds one copy's write until another copy sends it too, so that both have looked before either has written."""

import time
from collections.abc import Awaitable, Callable

from retrytrap.pipeline.clock import Clock
from retrytrap.pipeline.open_exchange import OpenExchange

_ASK_EVERY_SECONDS = 0.1
# Writes that differ may be two copies' with ids of their own, or one copy's from two threads. A request does not
# say which copy sent it, so they wait this long for a match, and then go together.
_UNLIKE_SECONDS = 3.0


async def _unknown() -> bool:
    return False


class Barrier:
    def __init__(self, clock: Clock) -> None:
        # Whether no other copy can come, since it has ended or waits on a lock.
        self.is_alone: Callable[[], Awaitable[bool]] = _unknown
        self._clock = clock
        self._waiting: dict[tuple[str, bytes], OpenExchange] = {}
        self._broken = False  # a wait has run out, as each of a batch's would

    async def wait(self, exchange: OpenExchange, seconds: float) -> None:
        write = exchange.raw.url, exchange.raw.body
        if self._waiting.pop(write, None):
            return
        self._waiting[write] = exchange

        def is_waiting() -> bool:
            is_unmatched = self._waiting.get(write) is exchange
            return is_unmatched and exchange.client.listening() and not (self._broken or self._clock.closing)

        deadline = time.monotonic() + seconds
        while is_waiting() and not await self.is_alone():
            if len(self._waiting) > 1:
                deadline = min(deadline, time.monotonic() + _UNLIKE_SECONDS)
            self._broken |= time.monotonic() >= deadline
            await self._clock.wait(_ASK_EVERY_SECONDS, is_waiting)
        if self._waiting.get(write) is exchange:
            del self._waiting[write]
