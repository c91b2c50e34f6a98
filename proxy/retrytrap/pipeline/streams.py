"""Bodies that arrive in pieces: passed on at once, and kept with their timing."""

import asyncio
import hashlib
import io
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from retrytrap.model.http import LONG_BODY, MAX_BODY, Omitted, Response
from retrytrap.model.recording import Problem
from retrytrap.pipeline.clock import REST_SECONDS, Clock
from retrytrap.pipeline.interfaces import Pieces, Unreachable
from retrytrap.pipeline.open_exchange import OpenExchange

# An event stream may never end, so we stop reading this long after the agent has left. The answer to a write gets
# longer, since the verdict depends on it.
_READ_ON_SECONDS = 2.0
_WRITE_READ_ON_SECONDS = 80.0
_LOOK_UP_SECONDS = 0.1


class _Body:
    def __init__(self) -> None:
        self._kept = io.BytesIO()
        self._chunks: list[tuple[float, int]] = []
        self._length = 0
        self._hash = hashlib.sha256()

    def add(self, piece: bytes, seconds: float) -> None:
        self._length += len(piece)
        self._hash.update(piece)
        if self._length <= MAX_BODY:
            self._kept.write(piece)
            self._chunks.append((round(seconds, 4), len(piece)))
        else:
            self._kept.close()

    def under(self, head: Response, *, cut: bool) -> Response:
        if self._length > MAX_BODY:
            return replace(head, cut=cut, omitted=Omitted(self._length, self._hash.hexdigest()))
        # A body of a stated length is no stream: it came in pieces only for being long.
        is_stream = not head.header("content-length") or "event-stream" in head.header("content-type")
        return replace(head, cut=cut, body=self._kept.getvalue(), chunks=self._chunks if is_stream else [])


async def gather_body(
    exchange: OpenExchange, clock: Clock, pass_on: Callable[[bytes], Awaitable[None]] | None = None
) -> None:
    """Reads the rest of the upstream's answer into the outcome, even if the agent leaves meanwhile."""
    pieces, head = exchange.pieces, exchange.outcome.answer
    if pieces is None or head is None:
        return
    exchange.receive(head)
    body, began = _Body(), clock.now()

    async def read(pieces: Pieces) -> None:
        async for piece in pieces:
            body.add(piece, exchange.note_answered() - began)
            if pass_on:
                await pass_on(piece)
            # A quick upstream never makes us wait for the next, so other requests need a turn.
            await asyncio.sleep(REST_SECONDS if len(piece) > LONG_BODY // 4 else 0)

    reading = asyncio.create_task(read(pieces))
    whole = False
    try:
        while not reading.done() and exchange.client.listening() and not clock.closing:
            await asyncio.wait([reading], timeout=_LOOK_UP_SECONDS)
        if exchange.api_request.write:
            await asyncio.wait(
                [reading],
                timeout=_READ_ON_SECONDS if exchange.api_request.harmless else _WRITE_READ_ON_SECONDS,
            )
        elif not reading.done():
            await asyncio.wait([reading], timeout=_LOOK_UP_SECONDS if clock.closing else _READ_ON_SECONDS)
        if reading.done():
            reading.result()
            whole = True
    except Unreachable as error:
        exchange.fail(Problem("network", str(error)))
    finally:
        exchange.receive(body.under(head, cut=not whole))
        if reading.cancel():
            await asyncio.wait([reading])
        await pieces.aclose()
