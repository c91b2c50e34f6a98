"""Answers from a recording. It has no way to reach the network."""

import asyncio
import math
from dataclasses import dataclass, field
from typing import ClassVar

from msgspec.structs import replace

from retrytrap.faults.plan import FaultPlan
from retrytrap.model.faults import behaviour_of
from retrytrap.pipeline.barrier import Barrier
from retrytrap.pipeline.interfaces import StandInUpstream
from retrytrap.pipeline.open_exchange import OpenExchange
from retrytrap.pipeline.recorder import Recorder
from retrytrap.replay import Replayer

# To index a long recording takes seconds, so other requests are served in between.
_SLICE_SECONDS = 0.003


@dataclass
class ReplayResponder:
    forwards: ClassVar[bool] = False
    replayer: Replayer
    recorder: Recorder
    races: FaultPlan  # the scenario's, since a recording cannot bring two copies together
    barrier: Barrier
    timed: bool = False
    mail: StandInUpstream | None = None  # takes the mail, if the recorded run sent that unseen
    # With the recorded time at which each landed.
    _held: dict[OpenExchange, float] = field(default_factory=dict, init=False)

    async def answer(self, exchange: OpenExchange) -> None:
        if self.mail and exchange.raw.scheme == "smtp":
            exchange.note_stand_in()
            exchange.receive(self.mail.handle(exchange.raw))
            exchange.note_answered()
            return
        request = exchange.entry.exchange.request
        if race := self.races.pick(exchange.raw, exchange.api_request):
            await self.barrier.wait(exchange, race.fault().seconds or 0)
        while not (played := self.replayer.try_to_play(request, exchange.stored_api_request, _SLICE_SECONDS)):
            await asyncio.sleep(0)
        if self._held:
            self._land(played.started)
        exchange.replay(played.outcome)
        if not played.outcome.delivered:
            self._fail_again(exchange)
        if played.landed:
            self._held[exchange] = played.landed
            exchange.hold()
        elif played.outcome.answer:
            exchange.note_answered()
        if pause := self._pause(exchange, played.latency):
            await self.recorder.clock.wait(pause, exchange.client.listening)

    async def settle(self) -> None:
        self._land(math.inf)

    def pass_time(self, seconds: float) -> None:
        """The recording has its own."""

    def _fail_again(self, exchange: OpenExchange) -> None:
        """Has an answer that did not get through fail now too, however patient this agent is."""
        fault, response = exchange.outcome.fault, exchange.outcome.shown or exchange.outcome.answer
        if fault and behaviour_of(fault).only_slows:
            exchange.lose_answer()
            if not self.timed:
                exchange.set_fault(replace(fault, seconds=0))
        elif response and response.chunks and exchange.api_request.harmless and not fault:
            pass  # the agent left the stream once it had read enough, and will again
        elif not (response and response.cut):
            exchange.lose_answer()

    def _pause(self, exchange: OpenExchange, latency: float) -> float:
        """How long to wait before delivery, which stages some waits itself."""
        fault = exchange.outcome.fault
        pause = behaviour_of(fault).pause
        if fault and pause == "by-timing":
            return (fault.seconds or 0) if fault.when == "before-commit" else 0
        if pause == "before-answer" or (pause == "within-body" and not exchange.lost):
            return 0
        return latency if self.timed else 0

    def _land(self, recorded_time: float) -> None:
        """Commits the late writes that had committed by this time in the recording."""
        for exchange in [held for held, landed in self._held.items() if landed <= recorded_time]:
            del self._held[exchange]
            exchange.note_answered()
            exchange.landed()
