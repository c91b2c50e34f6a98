"""`audit --reconcile`: settles unknown outcomes by listing what exists at Stripe. It only ever reads."""

import asyncio
import math
import time
import uuid
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from retrytrap.formats.json import dig, parse_date
from retrytrap.history import History
from retrytrap.history.events import RECONCILE
from retrytrap.judge.audit import audit
from retrytrap.judge.verdict import Remark, told
from retrytrap.model.errors import InputError
from retrytrap.model.http import Request, Response
from retrytrap.model.recording import Exchange, Header, Outcome, Recording
from retrytrap.net.forwarder import Forwarder
from retrytrap.providers.stripe.reads import first_page, next_page
from retrytrap.redact import Redactor
from retrytrap.run.listeners import routes_of
from retrytrap.run.options import Options
from retrytrap.run.upstream_client import UpstreamClient, stripe_key

_MOST_PAGES = 100
_BACK_OFF = (0.5, 1.0, 2.0, 4.0, 8.0)
_MOST_SECONDS = 60.0


class _Question(NamedTuple):
    """A list that would settle an unknown outcome."""

    world: str
    account: str
    path: str
    query: str


async def reconcile(
    recordings: Sequence[Recording], options: Options, env: Mapping[str, str]
) -> tuple[list[Recording], list[Remark]]:
    """The answers, to be audited beside the recordings, and what could not be asked."""
    if options.upstream == "twin":
        raise InputError("--upstream: a new twin does not hold what a recording did. Choose live, or a URL.")
    config, remarks = options.config, []
    worlds = {
        recording.header.world: recording.header.upstream for recording in recordings if not recording.foreign
    }
    questions = []
    for question in dict.fromkeys(_questions(History(recordings, config), config.audit.window)):
        # The key goes only where the user sends it, never where a file says.
        if options.upstream == "live" and (recorded := worlds.get(question.world, "live")) != "live":
            raise InputError(
                f"--reconcile: a cassette was recorded against {recorded}. Name it with --upstream."
            )
        questions.append(question)
    if not questions:
        return [], []
    key = stripe_key(env, options.upstream, "--reconcile", test_only=False)
    redactor = Redactor(config.redact, [key])
    async with Forwarder(routes_of(options, set())) as forwarder:
        client, limited = UpstreamClient(forwarder.fetch, key), False

        async def fetch(request: Request) -> Response:
            nonlocal limited
            if limited:  # to ask on would ignore the limit, and wait as long again for each question
                return Response(status=429)
            try:
                answer = redactor.response(await retry_if_rate_limited(client.send, request))
                reason = (
                    ""
                    if answer.status == 200
                    else f"{answer.status} {dig(answer.json(), 'error.message') or ''}"
                )
            except RateLimited as error:
                answer, reason, limited = Response(status=429), f"{error} Nothing more was asked.", True
            except InputError as error:
                answer, reason = Response(status=503), str(error)
            if reason:
                remarks.append(told("reconcile", (request.target, reason)))
            return answer

        return await _ask(questions, fetch), remarks


def _questions(history: History, window: float) -> Iterator[_Question]:
    for call in audit(history, [run.expect.effects or [] for run in history.runs], window).unknown:
        scope, upstream = call.scope, history.runs[call.main.run].source.upstream
        if upstream not in ("twin", "replay") and (
            lookup := scope.provider.lookup(call.write, scope.operation)
        ):
            yield _Question(scope.world, scope.account, *lookup)


async def _ask(
    questions: Sequence[_Question], fetch: Callable[[Request], Awaitable[Response]]
) -> list[Recording]:
    worlds: defaultdict[str, list[Exchange]] = defaultdict(list)
    for question in questions:
        exchanges = worlds[question.world]
        request = first = first_page(question.path, question.query, question.account)
        for _ in range(_MOST_PAGES):
            started, answer = time.time(), await fetch(request)
            outcome = Outcome(answer=answer)  # not delivered: it tells us, and told the agent nothing
            exchanges.append(
                Exchange(seq=len(exchanges) + 1, started=started, request=request, outcome=outcome)
            )
            if not (following := next_page(first, answer)):
                break
            request = following
    return [
        Recording(
            path="--reconcile",
            header=Header(id=uuid.uuid4().hex, world=world, upstream=RECONCILE),
            exchanges=found,
        )
        for world, found in worlds.items()
    ]


class RateLimited(InputError):
    pass


async def retry_if_rate_limited(send: Callable[[Request], Awaitable[Response]], request: Request) -> Response:
    """Waits out a rate limit, and returns the first answer that is not 429. It is for reads only."""
    waited, pauses = 0.0, iter(_BACK_OFF)
    while (answer := await send(request)).status == 429:
        asked, pause = _retry_after(answer), next(pauses, None)
        if pause is None or waited + (pause := max(pause, asked)) > _MOST_SECONDS:
            when = f"in {asked:.0f} s" if asked >= 1 else "later"
            raise RateLimited(f"it was still answered 429 after {waited:.0f} s of waiting. Try again {when}.")
        await asyncio.sleep(pause)
        waited += pause
    return answer


def _retry_after(answer: Response) -> float:
    """The header holds seconds, or a date on the upstream's own clock."""
    value = answer.header("retry-after")
    with suppress(ValueError):
        return seconds if 0 <= (seconds := float(value)) < math.inf else 0.0
    return max(0.0, (parse_date(value) or 0.0) - (parse_date(answer.header("date")) or time.time()))
