"""Gives the agent its side of an exchange, and writes the agent's story."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from retrytrap.model.http import LONG_BODY, Response
from retrytrap.model.recording import STALL_SECONDS
from retrytrap.pipeline.clock import POLL_SECONDS
from retrytrap.pipeline.interfaces import OpenExchange
from retrytrap.pipeline.recorder import Recorder
from retrytrap.pipeline.streams import gather_body

_DRIPS = 10


@dataclass
class Delivery:
    recorder: Recorder
    timed: bool = False  # keep the recorded pace of a streamed answer
    crash_agent: Callable[[], Awaitable[None]] | None = None

    async def deliver(self, attempt: OpenExchange) -> None:
        outcome, client, fault = attempt.outcome, attempt.client, attempt.outcome.fault
        kind = fault.kind if fault and not fault.echo else ""
        seconds = (fault.seconds or 0) if fault else 0
        if kind == "hang" or (fault and kind == "delay" and fault.when == "after-commit"):
            self.recorder.save(attempt)
            await self.recorder.clock.wait(seconds, client.listening)

        response = outcome.shown or outcome.answer
        if attempt.lost or response is None:
            await self._end(attempt, delivered=False)
            if kind == "crash" and self.crash_agent:
                await self.crash_agent()
            client.abort(reset=kind == "reset")
        elif attempt.pieces:
            await self._relay(attempt, response)
        elif kind == "drip":
            await self._send_in_pieces(attempt, response, _drips(response.body, seconds))
        elif response.cut or response.chunks or len(response.body) > LONG_BODY:
            chunks = response.chunks or [(0, len(response.body))]
            await self._send_in_pieces(attempt, response, [(at * self.timed, size) for at, size in chunks])
        else:
            attempt.on_shown(response)
            await self._end_if_heard(attempt)
            client.respond(response)

    async def _end(self, attempt: OpenExchange, *, delivered: bool) -> None:
        attempt.outcome.delivered = delivered
        attempt.outcome.ended = attempt.outcome.ended or self.recorder.clock.now()
        await self.recorder.saved(attempt)

    async def _end_if_heard(self, attempt: OpenExchange) -> None:
        """Before the last of an answer is sent."""
        await self._end(attempt, delivered=attempt.client.listening())
        await self._look_again(attempt)

    async def _look_again(self, attempt: OpenExchange) -> None:
        """The agent may have hung up while its answer was being journalled."""
        if self.recorder.stalls.recent_lag:
            await asyncio.sleep(POLL_SECONDS)  # a hang-up may not have been read yet
        if attempt.outcome.delivered and not attempt.client.listening():
            await self._end(attempt, delivered=False)

    async def _relay(self, attempt: OpenExchange, head: Response) -> None:
        """Passes a live stream on as it arrives."""
        outcome, client, clock = attempt.outcome, attempt.client, self.recorder.clock
        # Clients often hang up on the last event, before the upstream has: they have missed nothing.
        missed, last_sent = not client.listening(), clock.now()
        # With a stated length the last piece ends the answer, so it waits until the answer is journalled.
        left, last = int(head.header("content-length") or -1), b""

        async def pass_on(piece: bytes) -> None:
            nonlocal missed, last_sent, left, last
            missed, left = missed or not client.listening(), left - len(piece)
            attempt.on_shown(replace(head, body=piece, cut=True))
            if left == 0:
                last = piece
            elif not missed:
                last_sent = clock.now()
                await client.write(piece)

        outcome.answer = replace(head, cut=True)
        await self.recorder.saved(attempt)
        await client.start(head)
        await gather_body(attempt, clock, pass_on)
        if missed or outcome.answer.cut:
            await self._end(attempt, delivered=False)
        elif last:
            await self._end_if_heard(attempt)
            await client.write(last)
        else:
            outcome.ended, began = last_sent, clock.now()
            await self._end(attempt, delivered=True)
            # To leave after a stall is more likely a time-out, in the wait for the stream's end.
            if clock.now() - began >= STALL_SECONDS or self.recorder.stalls.recent_lag:
                await self._look_again(attempt)
        if outcome.answer.cut:
            client.abort()

    async def _send_in_pieces(
        self, attempt: OpenExchange, response: Response, chunks: list[tuple[float, int]]
    ) -> None:
        client, clock = attempt.client, self.recorder.clock
        await self.recorder.saved(attempt)
        attempt.on_shown(response)
        await client.start(_head(response))
        began, sent = clock.now(), 0
        for at, size in _short(chunks):
            await clock.wait(began + at - clock.now(), client.listening)
            if not client.listening():
                break
            await client.write(response.body[sent : sent + size])
            sent += size
        whole = sent >= len(response.body) and not response.cut
        await self._end(attempt, delivered=whole)
        if not whole:
            client.abort()


def _head(response: Response) -> Response:
    """A body that goes in pieces only for being long keeps its Content-Length."""
    if response.cut or response.chunks or len(response.body) <= LONG_BODY:
        return response
    headers = [header for header in response.headers if header[0].lower() != "content-length"]
    return replace(response, body=b"", headers=[*headers, ("Content-Length", str(len(response.body)))])


def _short(chunks: list[tuple[float, int]]) -> Iterator[tuple[float, int]]:
    for at, size in chunks:
        yield from ((at, min(size - start, LONG_BODY)) for start in range(0, size, LONG_BODY))


def _drips(body: bytes, seconds: float) -> list[tuple[float, int]]:
    size = len(body) // _DRIPS + 1
    count = -(-len(body) // size)
    return [(seconds * number / count, size) for number in range(1, count + 1)]
