"""Gives the agent its side of an exchange, with the pauses and hang-ups of any fault."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from retrytrap.model.faults import behaviour_of
from retrytrap.model.http import LONG_BODY, Response
from retrytrap.model.recording import STALL_SECONDS
from retrytrap.pipeline.clock import POLL_SECONDS
from retrytrap.pipeline.open_exchange import OpenExchange
from retrytrap.pipeline.recorder import Recorder
from retrytrap.pipeline.streams import gather_body

_DRIPS = 10


@dataclass
class Delivery:
    recorder: Recorder
    timed: bool = False  # keep the recorded pace of a streamed answer
    # Called before the agent sees a fault, with the port from which the request came and whether to kill its sender.
    on_fault: Callable[[int, bool], Awaitable[None]] | None = None

    async def deliver(self, exchange: OpenExchange) -> None:
        outcome, client, fault = exchange.outcome, exchange.client, exchange.outcome.fault
        behaviour = behaviour_of(fault if fault and not fault.echo else None)
        seconds = (fault.seconds or 0) if fault else 0
        after_commit = fault is not None and fault.when == "after-commit"
        if behaviour.pause == "before-answer" or (behaviour.pause == "by-timing" and after_commit):
            exchange.save()
            # Only real time ends the wait for a time-out, since the caller's may be one that no shim shows.
            with self.recorder.clock.pausing(
                math.inf if behaviour.awaits_agent else seconds, client.listening
            ) as pause:
                await self.recorder.clock.wait(seconds, pause.lasts)

        response = None if exchange.lost else (outcome.shown or outcome.answer)
        if response is None:
            await self._end(exchange, delivered=False)
        if fault and self.on_fault:
            await self.on_fault(client.port, response is None and behaviour.crashes)
        if response is None:
            client.abort(reset=behaviour.unanswered == "reset", has_shim=bool(exchange.entry.exchange.site))
        elif exchange.pieces:
            await self._relay(exchange, response)
        elif behaviour.pause == "within-body":
            await self._send_in_pieces(exchange, response, _drips(response.body, seconds))
        elif response.cut or response.chunks or len(response.body) > LONG_BODY:
            chunks = response.chunks or [(0, len(response.body))]
            await self._send_in_pieces(exchange, response, [(at * self.timed, size) for at, size in chunks])
        else:
            exchange.on_shown(response)
            await self._end_if_heard(exchange)
            # stripe-node never reads an error that it retries, and cannot exit while that connection is open.
            client.respond(response, close=bool(fault and outcome.shown))

    async def _end(self, exchange: OpenExchange, *, delivered: bool) -> None:
        exchange.set_delivered(delivered)
        exchange.note_ended()
        await exchange.saved()

    async def _end_if_heard(self, exchange: OpenExchange) -> None:
        """Journals whether the agent is still listening. Call it before the last of an answer is sent."""
        await self._end(exchange, delivered=exchange.client.listening())
        await self._check_still_listening(exchange)

    async def _check_still_listening(self, exchange: OpenExchange) -> None:
        """The agent may have hung up while its answer was being journalled."""
        if self.recorder.stalls.recent_lag:
            await asyncio.sleep(POLL_SECONDS)  # a hang-up may not have been read yet
        if exchange.outcome.delivered and not exchange.client.listening():
            await self._end(exchange, delivered=False)

    async def _relay(self, exchange: OpenExchange, head: Response) -> None:
        """Passes a stream on as it arrives."""
        client, clock = exchange.client, self.recorder.clock
        # Clients often hang up on the last event, before the upstream has: they have missed nothing.
        missed, last_sent = not client.listening(), clock.now()
        # With a stated length the last piece ends the answer, so it waits until the answer is journalled.
        left, last = int(head.header("content-length") or -1), b""

        async def pass_on(piece: bytes) -> None:
            nonlocal missed, last_sent, left, last
            missed, left = missed or not client.listening(), left - len(piece)
            exchange.on_shown(replace(head, body=piece, cut=True))
            if left == 0:
                last = piece
            elif not missed:
                last_sent = clock.now()
                await client.write(piece)

        exchange.receive(replace(head, cut=True), exchange.pieces)
        await exchange.saved()
        await client.start(head)
        await gather_body(exchange, clock, pass_on)
        cut = not exchange.outcome.answer or exchange.outcome.answer.cut
        if missed or cut:
            await self._end(exchange, delivered=False)
        elif last:
            await self._end_if_heard(exchange)
            await client.write(last)
        else:
            exchange.note_ended(last_sent)
            began = clock.now()
            await self._end(exchange, delivered=True)
            # An agent that leaves after a stall has probably timed out while it waited for the stream's end.
            if clock.now() - began >= STALL_SECONDS or self.recorder.stalls.recent_lag:
                await self._check_still_listening(exchange)
        if cut:
            client.abort()

    async def _send_in_pieces(
        self, exchange: OpenExchange, response: Response, chunks: list[tuple[float, int]]
    ) -> None:
        client, clock = exchange.client, self.recorder.clock
        await exchange.saved()
        exchange.on_shown(response)
        await client.start(_head(response))
        began, sent = clock.now(), 0
        for at, size in _short(chunks):
            await clock.pause(began + at - clock.now(), client.listening)
            if not client.listening():
                break
            await client.write(response.body[sent : sent + size])
            sent += size
        whole = sent >= len(response.body) and not response.cut
        await self._end(exchange, delivered=whole)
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
