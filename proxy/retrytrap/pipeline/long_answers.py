"""Journals long answers behind the agent's back, since to redact and sync one takes seconds.

Its head stands for it meanwhile. The agent waits only for a prescan, which learns the secrets that it names: the
next request may hold one of them, under a name that does not tell.
"""

import asyncio

from msgspec.structs import replace

from retrytrap.cassette import long_bodies
from retrytrap.formats.compression import decode, is_long
from retrytrap.model.http import Response
from retrytrap.model.recording import Outcome
from retrytrap.pipeline.cassette_entry import CassetteEntry, LongAnswer
from retrytrap.pipeline.cassettes import Cassettes
from retrytrap.pipeline.clock import REST_SECONDS
from retrytrap.redact import Redactor
from retrytrap.redact.speed.prescan import prescan
from retrytrap.redact.speed.workers import Workers

_WORKERS = 2
# Past this many bytes that wait for a worker, the agent waits too.
_MOST_WAITING = 2**29


class LongAnswers:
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
