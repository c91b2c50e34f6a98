"""Write ahead, and fail closed: if a request cannot be journalled or our code raises, nothing is sent."""

import asyncio
import time

from retrytrap.model import Note, Problem, Request
from retrytrap.pipeline.clock import POLL_SECONDS
from retrytrap.pipeline.delivery import Delivery
from retrytrap.pipeline.ends import Attempt, Client, Source, refusal
from retrytrap.profiles import Profiles


class Pipeline:
    def __init__(self, source: Source, delivery: Delivery, profiles: Profiles) -> None:
        self.source = source
        self.delivery = delivery
        self.recorder = delivery.recorder
        self.errors: list[str] = []  # failures of ours that no cassette could record
        self.last_active = 0.0  # when the last request ended, on the monotonic clock
        self._profiles = profiles
        self._serving: dict[Attempt, asyncio.Task[object] | None] = {}

    @property
    def idle(self) -> bool:
        return not self._serving

    async def handle(self, raw: Request, client: Client, problem: Problem | None = None) -> None:
        """Serves one request. One that comes with a problem is journalled and refused."""
        try:
            attempt = self._begin(raw, client)
        except Exception as error:
            client.respond(refusal(self.our_fault(error, unrecorded=True)))
            return
        self._serving[attempt] = asyncio.current_task()
        try:
            if problem:
                attempt.outcome.problem, attempt.outcome.shown = problem, refusal(problem)
            else:
                await self._answer(attempt)
            await self.delivery.deliver(attempt)
        except BaseException as error:
            # Cancelled by a shutdown that could wait no longer, or a fault of ours. What is known is kept.
            if isinstance(error, Exception):
                attempt.outcome.problem = self.our_fault(error)
            self.recorder.save(attempt)
            client.abort()
        finally:
            del self._serving[attempt]
            self.last_active = time.monotonic()
            self.recorder.release(attempt)

    def note(self, kind: str, text: str) -> None:
        self.recorder.note(Note(kind=kind, at=self.recorder.clock.now(), text=text))

    async def drain(self, seconds: float) -> None:
        """Refuses new requests, ends staged waits, and gives the upstream this long to answer the rest."""
        self.recorder.clock.closing = True
        deadline = time.monotonic() + seconds
        while self._serving and time.monotonic() < deadline:
            await asyncio.sleep(POLL_SECONDS)
        if stalled := [task for task in self._serving.values() if task and task.cancel()]:
            await asyncio.wait(stalled)
        await self.source.settle()

    def _begin(self, raw: Request, client: Client) -> Attempt:
        if self.recorder.clock.closing:
            raise _Closing
        call = self._profiles.describe(raw)
        if call.write:
            self._notice_hang_ups()
        exchange, journal = self.recorder.begin(raw)
        stored = exchange.request
        same = (stored.body, stored.query, stored.path) == (raw.body, raw.query, raw.path)
        stored_call = (
            call if same and self._profiles.key_of(stored) == call.key else self._profiles.describe(stored)
        )
        return Attempt(raw, exchange, call, stored_call, client, journal)

    def _notice_hang_ups(self) -> None:
        """An agent that gave up on a slow write before sending another was in doubt, not still waiting."""
        for attempt in self._serving:
            if attempt.outcome.ended is None and not attempt.client.listening():
                attempt.outcome.ended = self.recorder.clock.now()

    async def _answer(self, attempt: Attempt) -> None:
        try:
            await self.source.answer(attempt)
        except Exception as error:
            outcome = attempt.outcome
            outcome.problem, outcome.fault = self.our_fault(error), None
            # Once it was sent, the agent gets the truth or nothing: our refusal would invite a retry.
            outcome.shown = None if outcome.sent else refusal(outcome.problem)

    def our_fault(self, error: Exception, *, unrecorded: bool = False) -> Problem:
        if isinstance(error, _Closing):
            return Problem("error", "the run is over, so the request was not sent.")
        if self.recorder.failure:
            return Problem("error", f"{self.recorder.failure}, so nothing more is sent.")
        text = self.recorder.redactor.text(f"our own code failed, which is a bug to report: {error!r}")
        if unrecorded and text not in self.errors:
            self.errors.append(text)
        return Problem("error", text)


class _Closing(Exception):
    pass
