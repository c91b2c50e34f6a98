"""The two ends of the pipeline, as the network layer provides them, and what passes between them."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from retrytrap.model.http import NO_RETRY, Request, Response, json_response
from retrytrap.model.recording import Exchange, Outcome, Problem
from retrytrap.pipeline.cassettes import Cassette
from retrytrap.pipeline.stalls import Wait
from retrytrap.providers.requests import ApiRequest

Pieces = AsyncGenerator[bytes, None]


class Client(Protocol):
    """The agent's side of one request. No method raises because the agent has gone."""

    def listening(self) -> bool: ...

    def respond(self, response: Response) -> None:
        """Sends a whole response."""

    async def start(self, head: Response) -> None:
        """Sends a head. The body follows by `write`, and ends when the pipeline returns."""

    async def write(self, piece: bytes) -> None: ...

    def abort(self, *, reset: bool = False) -> None:
        """Hangs up, politely or with a TCP reset."""


class Unreachable(Exception):
    """The upstream gave no answer, or broke off."""

    def __init__(self, message: str, *, sent: bool) -> None:
        super().__init__(message)
        self.sent = sent


@dataclass
class Answer:
    response: Response
    pieces: Pieces | None = None  # the body, if it is still arriving; may raise Unreachable


# Sends a request to an outside upstream, exactly once.
Forward = Callable[[Request], Awaitable[Answer]]


class LongAnswer(NamedTuple):
    """An answer that is being redacted in another process."""

    raw: Response
    showable: asyncio.Event  # the agent may see it
    redacted: asyncio.Task[Response | None]  # None if that failed


@dataclass(eq=False)
class OpenExchange:
    """An exchange in progress."""

    raw: Request  # as the agent sent it: to be forwarded, never stored
    exchange: Exchange  # as journalled
    call: ApiRequest
    stored_call: ApiRequest  # what the journalled request means: the same, unless redaction changed it
    client: Client
    cassette: Cassette
    wait: Wait
    outcome: Outcome = field(default_factory=lambda: Outcome(sent=False))  # not yet redacted
    pieces: Pieces | None = None
    lost: bool = False  # the agent is to get no response
    from_tape: bool = False  # so its outcome is redacted already
    holds: int = 1  # it is over once the agent is served and no held write is left to land
    long_answers: list[LongAnswer] = field(default_factory=list)
    # Is told of the answer, or of each piece of it, before the agent is.
    on_shown: Callable[[Response], None] = lambda response: None

    def long_answer(self, response: Response | None) -> LongAnswer | None:
        return next((long for long in self.long_answers if long.raw is response), None)


class Responder(Protocol):
    """Where answers come from."""

    async def answer(self, attempt: OpenExchange) -> None:
        """Fills in the attempt's outcome, all but its delivery."""

    async def settle(self) -> None:
        """Lands every write that is still held."""


_REFUSAL_STATUS = {"unsupported": 501, "error": 500, "refused": 403, "live-key": 403}


def refusal(problem: Problem) -> Response:
    """Our own error, in a form that SDKs show to the user and do not retry."""
    error = {
        "type": "invalid_request_error",
        "code": f"retrytrap_{problem.kind.replace('-', '_')}",
        "message": f"retrytrap: {problem.text}",
    }
    return json_response(_REFUSAL_STATUS.get(problem.kind, 400), {"error": error}, NO_RETRY)
