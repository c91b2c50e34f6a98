"""What the pipeline needs of the agent's connection, the upstream and the twin, and what it offers to a listener."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol, Self

from retrytrap.model.http import Request, Response
from retrytrap.model.money import Movement
from retrytrap.model.recording import NoteKind, Problem
from retrytrap.providers.errors import our_error

Pieces = AsyncGenerator[bytes, None]

_REFUSAL_STATUS = {"unsupported": 501, "error": 500, "refused": 403, "live-key": 403}


class Client(Protocol):
    """The agent's side of one request. No method raises because the agent has gone."""

    @property
    def port(self) -> int:
        """The port from which the agent dialled us."""

    def listening(self) -> bool: ...

    def respond(self, response: Response, *, close: bool = False) -> None:
        """Sends a whole response. With `close`, it is the last on an HTTP/1 connection."""

    async def start(self, head: Response) -> None:
        """Sends a head. The body follows by `write`, and ends when the pipeline returns."""

    async def write(self, piece: bytes) -> None: ...

    def abort(self, *, reset: bool = False, has_shim: bool = True) -> None:
        """Hangs up, politely or with a TCP reset. Some clients that lack our shim need help to read that right."""


class NoClient:
    """The client of a request that the network delivered a second time."""

    port = 0

    def listening(self) -> bool:
        return False

    def respond(self, response: Response, *, close: bool = False) -> None: ...

    async def start(self, head: Response) -> None: ...

    async def write(self, piece: bytes) -> None: ...

    def abort(self, *, reset: bool = False, has_shim: bool = True) -> None: ...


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


class TwinUpstream(Protocol):
    """The twin, which the pipeline may not import, since it knows Stripe."""

    def handle(self, request: Request) -> Response:
        """Answers the request, or raises Unsupported."""

    def advance(self, seconds: float) -> None: ...

    def take_books(self) -> list[Movement]: ...

    def fork(self) -> Self: ...


class RequestHandler(Protocol):
    """The pipeline, as a listener sees it."""

    async def handle(self, raw: Request, client: Client, problem: Problem | None = None) -> None: ...

    def note(self, kind: NoteKind, text: str) -> None: ...

    def our_fault(self, error: Exception, *, unrecorded: bool = False) -> Problem: ...


def refusal(problem: Problem) -> Response:
    """What the agent gets when we will not, or cannot, serve its request."""
    code = f"retrytrap_{problem.kind.replace('-', '_')}"
    return our_error(_REFUSAL_STATUS.get(problem.kind, 400), code, problem.text)
