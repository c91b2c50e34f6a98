"""Answers from a recording. It has no way to reach the network."""

from dataclasses import dataclass

from msgspec.structs import replace

from retrytrap.pipeline.clock import Clock
from retrytrap.pipeline.ends import Attempt
from retrytrap.replay import Tape


@dataclass
class Taped:
    tape: Tape
    clock: Clock
    timed: bool = False

    async def answer(self, attempt: Attempt) -> None:
        played = self.tape.play(attempt.exchange.request)
        recorded, fault = played.outcome, played.outcome.fault
        response = recorded.shown or recorded.answer
        slowed = fault is not None and fault.kind in ("delay", "drip")
        # A slow or broken body fails again by itself. Any other answer that was lost is lost again.
        attempt.lost = not (recorded.delivered or slowed or (response and response.cut))
        attempt.outcome = replace(recorded, delivered=False, ended=None, answered=None)
        if fault and fault.kind == "delay" and fault.when == "before-commit":
            await self.clock.wait(fault.seconds or 0)
        elif self.timed:
            await self.clock.wait(played.latency, attempt.client.listening)
        if recorded.answer:
            attempt.outcome.answered = self.clock.now()

    async def settle(self) -> None:
        """A tape holds no writes back."""
