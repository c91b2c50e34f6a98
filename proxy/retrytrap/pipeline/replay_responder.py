"""Answers from a recording. It has no way to reach the network."""

import asyncio
import math
from dataclasses import dataclass, field

from msgspec.structs import replace

from retrytrap.pipeline.interfaces import OpenExchange
from retrytrap.pipeline.recorder import Recorder
from retrytrap.replay import Replayer

# To index a long recording takes seconds, so other requests are served in between.
_SLICE_SECONDS = 0.003


@dataclass
class ReplayResponder:
    tape: Replayer
    recorder: Recorder
    timed: bool = False
    _held: dict[OpenExchange, float] = field(
        default_factory=dict, init=False
    )  # and when each landed, as recorded

    async def answer(self, attempt: OpenExchange) -> None:
        clock = self.recorder.clock
        while not (
            played := self.tape.try_to_play(attempt.exchange.request, attempt.stored_call, _SLICE_SECONDS)
        ):
            await asyncio.sleep(0)
        self._land(played.started)
        outcome = attempt.outcome = replace(played.outcome, delivered=False)
        attempt.from_tape = True
        if not played.outcome.delivered:
            self._fail_again(attempt)
        if played.landed:
            self._held[attempt] = played.landed
            attempt.holds += 1
        elif outcome.answer:
            outcome.answered = clock.now()
        await clock.wait(self._pause(attempt, played.latency), attempt.client.listening)

    async def settle(self) -> None:
        self._land(math.inf)

    def _fail_again(self, attempt: OpenExchange) -> None:
        """Has an answer that did not get through fail now too, however patient this agent is."""
        outcome, fault = attempt.outcome, attempt.outcome.fault
        response = outcome.shown or outcome.answer
        if fault and fault.kind in ("delay", "drip"):
            attempt.lost = True
            if not self.timed:
                outcome.fault = replace(fault, seconds=0)
        elif response and response.chunks and attempt.call.harmless and not fault:
            pass  # the agent left the stream once it had read enough, and will again
        else:
            attempt.lost = not (response and response.cut)

    def _pause(self, attempt: OpenExchange, latency: float) -> float:
        """How long to wait before delivery, which stages some waits itself."""
        fault = attempt.outcome.fault
        if fault and fault.kind == "delay":
            return (fault.seconds or 0) if fault.when == "before-commit" else 0
        if fault and (fault.kind == "hang" or (fault.kind == "drip" and not attempt.lost)):
            return 0
        return latency if self.timed else 0

    def _land(self, recorded_time: float) -> None:
        """Commits the late writes that had committed by this time in the recording."""
        for attempt in [held for held, landed in self._held.items() if landed <= recorded_time]:
            del self._held[attempt]
            attempt.outcome.answered = self.recorder.clock.now()
            self.recorder.save(attempt)
            self.recorder.release(attempt)
