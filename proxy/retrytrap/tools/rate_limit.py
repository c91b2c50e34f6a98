"""Waits out an upstream's rate limit. It is for reads only, which are safe to send again."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from retrytrap.formats.json import parse_date
from retrytrap.model.errors import InputError
from retrytrap.model.http import Request, Response

_BACK_OFF = (0.5, 1.0, 2.0, 4.0, 8.0)
_MOST_SECONDS = 60.0


class RateLimited(InputError):
    pass


async def retry_if_rate_limited(send: Callable[[Request], Awaitable[Response]], request: Request) -> Response:
    """The first answer that is not 429."""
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
    """Seconds, or a date on the upstream's own clock."""
    value = answer.header("retry-after")
    with suppress(ValueError):
        return seconds if 0 <= (seconds := float(value)) < math.inf else 0.0
    return max(0.0, (parse_date(value) or 0.0) - (parse_date(answer.header("date")) or time.time()))
