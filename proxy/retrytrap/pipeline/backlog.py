"""Records that wait for a long body to be redacted, which takes seconds. Their exchanges do not wait.

A long *request* may name a secret that its own head, its answer or any later record holds under an ordinary name. So
all of those wait in the `Backlog`, and until its turn each is journalled only as an outline that can hold no secret.

A long *answer* is journalled as its head until `LongAnswers` has redacted it. The agent waits only for a prescan,
which learns the secrets that the answer names, since the next request may hold one of them under an ordinary name.
"""

import asyncio
import hmac
import re
import secrets
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from retrytrap.cassette import long_bodies
from retrytrap.formats.compression import decode, is_long
from retrytrap.model.http import Omitted, Request, Response, Unread
from retrytrap.model.recording import Exchange, Outcome
from retrytrap.pipeline.cassettes import Cassettes, OpenCassette
from retrytrap.pipeline.clock import REST_SECONDS
from retrytrap.redact import Redactor
from retrytrap.redact.placeholders import MARK
from retrytrap.redact.rules.heuristics import is_object_id
from retrytrap.redact.workers import Workers, prescan

Step = Callable[[], Awaitable[None] | None]

# Past this many bytes in waiting, a request waits for room before it is forwarded.
_MOST_BACKLOG = 2**29
_OVERHEAD = 4096  # bytes that each step counts for, beside its body
_STEPS_A_TURN = 100
_HARMLESS_SEGMENT = re.compile(r".{0,7}|[a-z_]+")
_NOT_YET = Unread(
    "was still to be redacted when the recording ended",
    "Look at the upstream to see what this request did.",
)
# This key is never stored. A plain hash would let anyone check a guess at what redaction took out of the body.
_HASH_KEY = secrets.token_bytes(32)

_WORKERS = 2
# Past this many bytes that wait for a worker, the agent waits too.
_MOST_WAITING = 2**29


class LongAnswer(NamedTuple):
    """An answer that is being redacted in another process."""

    raw: Response
    showable: asyncio.Event  # set once the agent may see it
    redacted: asyncio.Task[Response | None]  # None if that failed


@dataclass(eq=False)
class CassetteEntry:
    """What the recorder keeps of an exchange until it is final."""

    exchange: Exchange  # as journalled so far
    cassette: OpenCassette
    long_answers: list[LongAnswer] = field(default_factory=list)

    @property
    def is_outline(self) -> bool:
        """Whether the request is still in the backlog."""
        return self.exchange.request.unread is not None

    def long_answer(self, response: Response | None) -> LongAnswer | None:
        return next((long for long in self.long_answers if long.raw is response), None)


class _Turn(NamedTuple):
    step: Step
    size: int
    over: asyncio.Event


class Backlog:
    """Runs steps in order, behind a long request. It is true while a new record must wait its turn."""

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
        """Waits until twice this size is free, so that long requests never crowd out short ones."""
        while self._turns and self._size + 2 * size > _MOST_BACKLOG:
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
    """The request with no query, headers or body, and with only those parts of its path that cannot be secret."""
    segments = redactor.text(raw.path).split("/")
    path = "/".join(s if _HARMLESS_SEGMENT.fullmatch(s) or is_object_id(s) else MARK for s in segments)
    body = f"omitted_length={len(raw.body)}&omitted_hmac={body_hash}".encode()
    return replace(raw, path=path, query="", headers=[], body=body, unread=_NOT_YET)


def outcome_outline(outcome: Outcome) -> Outcome:
    """Keeps only the agent's side. A 200 with no body, read as the upstream's, could convict a retry with a key."""
    if seen := outcome.seen:
        seen = Response(status=seen.status, unread=_NOT_YET, omitted=Omitted(len(seen.body), ""))
    return Outcome(
        sent=outcome.sent, shown=seen, delivered=bool(seen), ended=outcome.ended, fault=outcome.fault
    )


class LongAnswers:
    """Redacts and journals long answers while the agent goes on."""

    def __init__(self, redactor: Redactor, cassettes: Cassettes) -> None:
        self.workers = Workers(redactor, _WORKERS)
        self._redactor = redactor
        self._cassettes = cassettes
        self._waiting = 0
        self._finishing: set[asyncio.Task[None]] = set()

    def shortened(self, entry: CassetteEntry, response: Response, *, redacted: bool) -> Response:
        """The response or, if it is long, its head. Then its redaction begins."""
        if not is_long(response):
            return response
        if not entry.long_answer(response):
            showable = asyncio.Event()
            task = asyncio.create_task(self._redact(response, showable, clean=redacted))
            entry.long_answers.append(LongAnswer(response, showable, task))
        return replace(response, body=b"", chunks=[], cut=True)

    def finish(self, entry: CassetteEntry, outcome: Outcome) -> None:
        """Journals the whole outcome once it is redacted, and then lets go of its cassette."""
        raws = outcome.answer, outcome.shown
        answer, shown = (long and long.redacted for long in map(entry.long_answer, raws))
        entry.long_answers = []  # frees the bodies
        task = asyncio.create_task(self._journal(entry, answer, shown))
        self._finishing.add(task)
        task.add_done_callback(self._finishing.discard)

    async def flush(self) -> None:
        if self._finishing:
            await asyncio.wait(self._finishing)

    async def _redact(self, response: Response, showable: asyncio.Event, *, clean: bool) -> Response | None:
        size = 0
        try:
            if clean:
                return response
            if response.header("content-encoding"):
                response = await asyncio.to_thread(decode, response)
            self._waiting += (size := len(response.body))
            for _ in prescan(self._redactor, response.body):
                await asyncio.sleep(REST_SECONDS)
            if self._waiting <= _MOST_WAITING:
                showable.set()
            redacting = self.workers.redact(response)
            del response  # a worker has it from here on
            return await redacting
        except Exception as error:
            self._cassettes.fail(error)
            return None
        finally:
            self._waiting -= size
            showable.set()

    async def _journal(self, entry: CassetteEntry, *redacting: asyncio.Task[Response | None] | None) -> None:
        answer, shown = [await task if task else None for task in redacting]
        seq, heads, cassette = entry.exchange.seq, entry.exchange.outcome, entry.cassette
        outcome = replace(heads, answer=answer or heads.answer, shown=shown or heads.shown)
        offsets = {
            name: await self._cassettes.write_parts(
                cassette, body, lambda journal, part: journal.part(seq, heads, part)
            )
            for name, body in long_bodies.long_bodies(outcome).items()
        }
        self._cassettes.disk.write(cassette.job(lambda journal: journal.outcome(seq, outcome, offsets)))
        self._cassettes.release(cassette)
