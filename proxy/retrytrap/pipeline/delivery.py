"""Gives the agent its side of an exchange, and writes the agent's story."""

from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from retrytrap.model import Response
from retrytrap.pipeline.ends import Attempt
from retrytrap.pipeline.recorder import Recorder
from retrytrap.pipeline.streams import gather_body

_DRIPS = 10


@dataclass
class Delivery:
    recorder: Recorder
    timed: bool = False  # keep the recorded pace of a streamed answer
    crash_agent: Callable[[], None] = lambda: None

    async def deliver(self, attempt: Attempt) -> None:
        outcome, client, fault = attempt.outcome, attempt.client, attempt.outcome.fault
        kind = fault.kind if fault and not fault.echo else ""
        seconds = (fault.seconds or 0) if fault else 0
        if kind == "hang" or (fault and kind == "delay" and fault.when == "after-commit"):
            self.recorder.save(attempt)
            await self.recorder.clock.wait(seconds, client.listening)

        response = outcome.shown or outcome.answer
        if attempt.lost or response is None:
            self._end(attempt, delivered=False)
            if kind == "crash":
                self.crash_agent()
            client.abort(reset=kind == "reset")
        elif attempt.pieces:
            await self._relay(attempt, response)
        elif kind == "drip":
            await self._send_in_pieces(attempt, response, _drips(response.body, seconds))
        elif response.cut or response.chunks:
            chunks = response.chunks or [(0, len(response.body))]
            await self._send_in_pieces(attempt, response, [(at * self.timed, size) for at, size in chunks])
        else:
            self._end(attempt, delivered=client.listening())
            client.respond(response)

    def _end(self, attempt: Attempt, *, delivered: bool) -> None:
        attempt.outcome.delivered = delivered
        attempt.outcome.ended = attempt.outcome.ended or self.recorder.clock.now()
        self.recorder.save(attempt)

    async def _relay(self, attempt: Attempt, head: Response) -> None:
        """Passes a live stream on as it arrives."""
        outcome, client, clock = attempt.outcome, attempt.client, self.recorder.clock
        # Clients often hang up on the last event, before the upstream has: they have missed nothing.
        missed, last_sent = not client.listening(), clock.now()

        async def pass_on(piece: bytes) -> None:
            nonlocal missed, last_sent
            missed = missed or not client.listening()
            if not missed:
                last_sent = clock.now()
                await client.write(piece)

        outcome.answer = replace(head, cut=True)
        self.recorder.save(attempt)
        await client.start(head)
        await gather_body(attempt, clock, pass_on)
        delivered = not missed and not outcome.answer.cut
        if delivered:
            outcome.ended = last_sent
        self._end(attempt, delivered=delivered)
        if outcome.answer.cut:
            client.abort()

    async def _send_in_pieces(
        self, attempt: Attempt, response: Response, chunks: list[tuple[float, int]]
    ) -> None:
        client, clock = attempt.client, self.recorder.clock
        self.recorder.save(attempt)
        await client.start(response)
        began, sent = clock.now(), 0
        for at, size in chunks:
            await clock.wait(began + at - clock.now(), client.listening)
            if not client.listening():
                break
            await client.write(response.body[sent : sent + size])
            sent += size
        whole = sent >= len(response.body) and not response.cut
        self._end(attempt, delivered=whole)
        if not whole:
            client.abort()


def _drips(body: bytes, seconds: float) -> list[tuple[float, int]]:
    size = len(body) // _DRIPS + 1
    count = -(-len(body) // size)
    return [(seconds * number / count, size) for number in range(1, count + 1)]
