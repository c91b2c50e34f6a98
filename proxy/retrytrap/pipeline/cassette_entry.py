"""What the recorder keeps of an exchange until it is final."""

import asyncio
from dataclasses import dataclass, field
from typing import NamedTuple

from retrytrap.model.http import Response
from retrytrap.model.recording import Exchange
from retrytrap.pipeline.cassettes import OpenCassette


class LongAnswer(NamedTuple):
    """An answer that is being redacted in another process."""

    raw: Response
    showable: asyncio.Event  # the agent may see it
    redacted: asyncio.Task[Response | None]  # None if that failed


@dataclass(eq=False)
class CassetteEntry:
    """An exchange's place in a cassette."""

    exchange: Exchange  # as journalled so far
    cassette: OpenCassette
    long_answers: list[LongAnswer] = field(default_factory=list)

    @property
    def is_outline(self) -> bool:
        """Whether the request is still in the backlog."""
        return self.exchange.request.unread is not None

    def long_answer(self, response: Response | None) -> LongAnswer | None:
        return next((long for long in self.long_answers if long.raw is response), None)
