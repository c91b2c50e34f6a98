"""An exchange in progress, and the only code that writes its outcome.

Each stage reports what it saw by a method here. The exchange is over once the agent has been served and the
upstream is done with it. These can come in either order, since a held write lands after the agent has its answer.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from retrytrap.model.faults import Fault
from retrytrap.model.http import Request, Response
from retrytrap.model.money import Movement
from retrytrap.model.recording import ModelSource, Outcome, Problem
from retrytrap.pipeline.backlog import CassetteEntry
from retrytrap.pipeline.clock import Wait
from retrytrap.pipeline.interfaces import Client, Pieces, refusal
from retrytrap.pipeline.recorder import Recorder
from retrytrap.providers.interface import ApiRequest, Provider


@dataclass(eq=False)
class OpenExchange:
    raw: Request  # as the agent sent it: to be forwarded, never stored
    api_request: ApiRequest
    # What the request means once decompressed and redacted. Outside a replay, one in the backlog is not yet redacted.
    stored_api_request: ApiRequest
    describe_stored: Callable[[Request], ApiRequest]  # gives the same, once the request is certainly redacted
    host_provider: Provider  # chosen by the host alone, whichever API's dialect the request is in
    client: Client
    wait: Wait
    entry: CassetteEntry
    recorder: Recorder
    # Called with the answer, or with each piece of it, before the agent sees it.
    on_shown: Callable[[Response], None]

    # For others to read.
    outcome: Outcome = field(default_factory=lambda: Outcome(sent=False), init=False)  # not yet redacted
    pieces: Pieces | None = field(default=None, init=False)  # of an answer that is still arriving
    lost: bool = field(default=False, init=False)  # the agent is to get no response
    went_outside: bool = field(default=False, init=False)  # it was meant for a real server, or a routed one
    _replayed: bool = field(default=False, init=False)
    _held: bool = field(default=False, init=False)
    _served: bool = field(default=False, init=False)

    # The upstream's side.

    def set_sent(self, sent: bool) -> None:
        self.outcome.sent = sent

    def receive(self, answer: Response, pieces: Pieces | None = None) -> None:
        """Takes the upstream's answer, as far as it has come."""
        self.outcome.sent, self.outcome.answer, self.pieces = True, answer, pieces

    def note_went_outside(self) -> None:
        self.went_outside = True

    def note_books(self, moved: list[Movement]) -> None:
        self.outcome.books = moved

    def ask_stand_in(self, answer: Callable[[Request], Response]) -> None:
        self.outcome.stand_in = True
        self.receive(answer(self.raw))

    def note_model(self, source: ModelSource, loose: tuple[str, ...]) -> None:
        self.outcome.model, self.outcome.loose = source, loose

    def note_answered(self) -> float:
        self.outcome.answered = self.recorder.clock.now()
        return self.outcome.answered

    def fail(self, problem: Problem) -> None:
        self.outcome.problem = problem

    def replay(self, recorded: Outcome) -> None:
        self.outcome, self._replayed = replace(recorded, delivered=False), True

    # The agent's side.

    def set_fault(self, fault: Fault | None) -> None:
        self.outcome.fault = fault

    def show(self, response: Response | None) -> None:
        """Shows the agent this in place of the answer. None lets the answer through."""
        self.outcome.shown = response

    def refuse(self, problem: Problem) -> None:
        self.outcome.problem, self.outcome.shown = problem, refusal(problem)

    def lose_answer(self) -> None:
        self.lost = True

    def note_ended(self, at: float | None = None) -> None:
        """The agent has stopped waiting. Unless a time is given, the first such moment stands."""
        self.outcome.ended = at or self.outcome.ended or self.recorder.clock.now()

    def set_delivered(self, delivered: bool) -> None:
        self.outcome.delivered = delivered

    # Its record.

    def save(self) -> None:
        self.recorder.save(self.entry, self.outcome, redacted=self._replayed)

    async def saved(self) -> None:
        """Journals the outcome, and returns when the agent may see it."""
        self.save()
        await self.recorder.showable(self.entry, replayed=self._replayed)

    def hold(self) -> None:
        """Keeps the exchange open until `landed`."""
        self._held = True

    def landed(self) -> None:
        self.save()
        self._held = False
        self._finish_if_over()

    def served(self) -> None:
        self._served = True
        self._finish_if_over()

    def _finish_if_over(self) -> None:
        if self._served and not self._held:
            self.recorder.finish(self.entry, self.outcome, self.describe_stored)
            self.outcome = self.entry.exchange.outcome  # frees any long body
