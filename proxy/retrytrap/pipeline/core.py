"""Write ahead, and fail closed: if a request cannot be journalled or our code raises, nothing is sent."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from retrytrap.model.http import LONG_BODY, Request, Response
from retrytrap.model.recording import Note, Problem
from retrytrap.pipeline.clock import POLL_SECONDS
from retrytrap.pipeline.delivery import Delivery
from retrytrap.pipeline.interfaces import Client, OpenExchange, Responder, refusal
from retrytrap.pipeline.stalls import Wait
from retrytrap.providers import Providers
from retrytrap.providers.requests import ApiRequest


class Pipeline:
    def __init__(self, responder: Responder, delivery: Delivery, providers: Providers) -> None:
        self.responder = responder
        self.delivery = delivery
        self.recorder = delivery.recorder
        self.errors: list[str] = []  # failures of ours that no cassette could record
        self.last_active = 0.0  # when the last request ended, on the monotonic clock
        self._providers = providers
        self._tasks: set[asyncio.Task[object] | None] = set()
        self._serving: set[OpenExchange] = set()

    @property
    def idle(self) -> bool:
        return not self._tasks

    async def handle(self, raw: Request, client: Client, problem: Problem | None = None) -> None:
        """Serves one request. One that comes with a problem is journalled and refused."""
        task, wait = asyncio.current_task(), Wait(self.recorder.stalls, client.listening)
        self._tasks.add(task)
        try:
            attempt = await self._begin(raw, client, wait)
        except Exception as error:
            client.respond(refusal(self.our_fault(error, unrecorded=True)))
        except asyncio.CancelledError:
            self.errors.append("the run ended before a long request could be recorded. It was not sent.")
            client.abort()
        else:
            await self._serve(attempt, problem)
        finally:
            wait.end()
            self._tasks.remove(task)
            self.last_active = time.monotonic()

    def note(self, kind: str, text: str) -> None:
        self.recorder.note(Note(kind=kind, at=self.recorder.clock.now(), text=text))

    async def drain(self, seconds: float, catch_up: Callable[[], Awaitable[None]]) -> None:
        """Refuses new requests, ends staged waits, and gives the upstream this long to answer the rest."""
        await catch_up()
        self.recorder.clock.closing = True
        deadline = time.monotonic() + seconds
        while self._tasks and time.monotonic() < deadline:
            await asyncio.sleep(POLL_SECONDS)
            await catch_up()  # one request may have been waiting behind another on its connection
        if stalled := [task for task in self._tasks if task and task.cancel()]:
            await asyncio.wait(stalled)
        await self.responder.settle()

    async def _begin(self, raw: Request, client: Client, wait: Wait) -> OpenExchange:
        # One that was written to us by an agent that has gone still counts, since nobody can be told otherwise.
        if self.recorder.closed or (self.recorder.clock.closing and client.listening()):
            raise _Closing
        call = await self._describe(raw)
        if call.write:
            self._notice_hang_ups()
        exchange, cassette = await self.recorder.begin(raw)
        stored = exchange.request
        same = (stored.body, stored.query, stored.path) == (raw.body, raw.query, raw.path)
        same = same and len(raw.body) <= LONG_BODY and self._providers.key_of(stored) == call.key
        stored_call = call if same else await self._describe(stored)
        attempt = OpenExchange(raw, exchange, call, stored_call, client, cassette, wait)
        self._learn_tools(attempt)
        return attempt

    async def _describe(self, request: Request) -> ApiRequest:
        if len(request.body) > LONG_BODY:
            return await asyncio.to_thread(self._providers.describe, request)
        return self._providers.describe(request)

    def _learn_tools(self, attempt: OpenExchange) -> None:
        """Under both paths of an MCP server, if one holds a secret."""
        requests = {request.path: request for request in (attempt.exchange.request, attempt.raw)}
        readers = [self._providers.tool_lists.reader(request, attempt.call) for request in requests.values()]

        def read(response: Response) -> None:
            for reader in filter(None, readers):
                reader(response)

        attempt.on_shown = read

    async def _serve(self, attempt: OpenExchange, problem: Problem | None) -> None:
        self._serving.add(attempt)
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
            attempt.outcome.delivered = False
            self.recorder.save(attempt)
            attempt.client.abort()
        finally:
            self._serving.remove(attempt)
            self.recorder.release(attempt)

    def _notice_hang_ups(self) -> None:
        """An agent that gave up on a slow write before sending another was in doubt, not still waiting."""
        for attempt in self._serving:
            if attempt.outcome.ended is None and not attempt.client.listening():
                attempt.outcome.ended = self.recorder.clock.now()

    async def _answer(self, attempt: OpenExchange) -> None:
        try:
            await self.responder.answer(attempt)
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
        if isinstance(error, MemoryError):
            text = "we ran out of memory. Give retrytrap more, or pass a host of long bodies through with --tunnel."
        else:
            text = self.recorder.redactor.text(f"our own code failed, which is a bug to report: {error!r}")
        if unrecorded and text not in self.errors:
            self.errors.append(text)
        return Problem("error", text)


class _Closing(Exception):
    pass
