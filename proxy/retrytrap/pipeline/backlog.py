"""Records that wait, in order, for a long request to be redacted. Their exchanges do not wait.

That request may name a secret that its own head, its answer or any later record holds under a name that does not
tell. So until its turn, each is journalled only as an outline in which no secret can stand.
"""

import asyncio
import hmac
import re
import secrets
from collections import deque
from collections.abc import Awaitable, Callable
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from retrytrap.model.http import Omitted, Request, Response, Unread
from retrytrap.model.recording import Outcome
from retrytrap.pipeline.clock import REST_SECONDS
from retrytrap.redact import Redactor
from retrytrap.redact.placeholders import MARK
from retrytrap.redact.rules.heuristics import is_object_id

Step = Callable[[], Awaitable[None] | None]

# Past this many bytes in waiting, a request waits for room before it is forwarded.
_MOST_WAITING = 2**29
_OVERHEAD = 4096
_STEPS_A_TURN = 100
_HARMLESS_SEGMENT = re.compile(r".{0,7}|[a-z_]+")
_NOT_YET = Unread(
    "was still to be redacted when the recording ended",
    "Look at the upstream to see what this request did.",
)
# It is never stored. A plain hash would let anyone check a guess at what redaction took out of the body.
_HASH_KEY = secrets.token_bytes(32)


class _Turn(NamedTuple):
    step: Step
    size: int
    over: asyncio.Event


class Backlog:
    def __init__(self, on_error: Callable[[Exception], None]) -> None:
        self._on_error = on_error
        self._turns: deque[_Turn] = deque()
        self._size = 0
        self._failed = False  # some secrets will never be known, so the outlines must stay
        self._working: asyncio.Task[None] | None = None

    def __bool__(self) -> bool:
        return bool(self._turns) or self._failed

    def add(self, step: Step, size: int = 0) -> None:
        self._turns.append(_Turn(step, size + _OVERHEAD, asyncio.Event()))
        self._size += size + _OVERHEAD
        if len(self._turns) == 1:
            self._working = asyncio.create_task(self._work())

    async def room_for(self, size: int) -> None:
        """A request leaves as much room as it takes, so that long ones never crowd out short ones."""
        while self._turns and self._size + 2 * size > _MOST_WAITING:
            await self._turns[0].over.wait()

    async def caught_up(self) -> None:
        """Returns once every step so far is over."""
        if self._turns:
            await self._turns[-1].over.wait()

    async def _work(self) -> None:
        for number in count(1):
            try:
                if not self._failed and (rest := self._turns[0].step()):
                    await rest
            except Exception as error:
                self._failed = True
                self._on_error(error)
            self._size -= self._turns[0].size
            self._turns.popleft().over.set()
            if not self._turns:
                return
            if number % _STEPS_A_TURN == 0:
                await asyncio.sleep(REST_SECONDS)


def keyed_hash(raw: Request) -> str:
    return hmac.digest(_HASH_KEY, raw.body, "sha256").hex()


def request_outline(raw: Request, body_hash: str, redactor: Redactor) -> Request:
    segments = redactor.text(raw.path).split("/")
    path = "/".join(s if _HARMLESS_SEGMENT.fullmatch(s) or is_object_id(s) else MARK for s in segments)
    body = f"omitted_length={len(raw.body)}&omitted_hmac={body_hash}".encode()
    return replace(raw, path=path, query="", headers=[], body=body, unread=_NOT_YET)


def outcome_outline(outcome: Outcome) -> Outcome:
    """Only the agent's side. Taken for the upstream's answer, a bare 200 could convict a retry that had a key."""
    if seen := outcome.seen:
        seen = Response(status=seen.status, unread=_NOT_YET, omitted=Omitted(len(seen.body), ""))
    return Outcome(
        sent=outcome.sent, shown=seen, delivered=bool(seen), ended=outcome.ended, fault=outcome.fault
    )
