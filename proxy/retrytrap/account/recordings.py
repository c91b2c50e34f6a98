"""The objects that real Stripe listed in recordings."""

from collections.abc import Iterable
from contextlib import suppress

from retrytrap.account.documents import Documents
from retrytrap.formats.json import parse_date
from retrytrap.model.account import LAST_TIME, AccountHistory
from retrytrap.model.errors import InputError
from retrytrap.model.recording import Recording
from retrytrap.providers.stripe import is_stripe

_CLOCK_SKEW = 60


def listed_in(recordings: Iterable[Recording]) -> AccountHistory:
    """Leaves out what may be the work of the recordings' own writes, which are judged as such."""
    account, spans = AccountHistory(), []
    for recording in recordings:
        if recording.header.upstream not in ("twin", "replay") and (
            times := _read(recording, Documents(account))
        ):
            # A recording with no clock has times near zero, which could be any time.
            has_clock = min(times) > _CLOCK_SKEW
            spans.append(
                (min(times) - _CLOCK_SKEW, max(times) + _CLOCK_SKEW) if has_clock else (0, LAST_TIME)
            )
    account.objects = {
        id: each
        for id, each in account.objects.items()
        if not any(start <= each.created <= end for start, end in spans)
    }
    return account


def _read(recording: Recording, documents: Documents) -> list[float]:
    """Returns the times of its writes."""
    times = []
    for exchange in recording.exchanges:
        request, answer = exchange.request, exchange.outcome.answer
        if not is_stripe(request.host):
            continue
        if request.method != "GET":
            times.append((answer and parse_date(answer.header("date"))) or exchange.started)
        elif answer and b'"has_more"' in answer.body and type(page := answer.json()) is dict:
            with suppress(InputError):  # a stand-in's objects, or scrubbed ones, are not an account's
                documents.take(page, recording.path, request.header("stripe-account"))
    return times
