"""Gives exchanges the strict order that a cassette has, from clocks that are coarse or absent."""

from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from retrytrap.cassette.foreign.fields import number_of, text
from retrytrap.model.recording import Exchange

_TICK = 1e-5
# Recorders round to the millisecond, so a shorter overlap is no sign of concurrency.
_ROUNDING = 0.002


def time_of(value: Any) -> float:
    """Unix time from an ISO 8601 or HTTP date, or 0. A date with no zone is UTC."""
    for parse in (datetime.fromisoformat, parsedate_to_datetime):
        with suppress(ValueError, OverflowError):
            moment = parse(text(value).strip())
            return number_of(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
    return 0.0


def in_order(exchanges: list[Exchange]) -> list[Exchange]:
    """Numbers the exchanges. Those with durations are sorted by their start; others keep the file's order."""
    if all(exchange.started for exchange in exchanges) and any(map(_seconds, exchanges)):
        exchanges = sorted(exchanges, key=lambda exchange: exchange.started)
    starts = [exchange.started for exchange in exchanges]
    clock = next(filter(None, starts), 0.0) - 2 * _TICK
    for index, exchange in enumerate(exchanges):
        seconds, outcome = _seconds(exchange), exchange.outcome
        if index + 1 < len(starts):
            gap = max(0.0, starts[index + 1] - exchange.started)
            if not gap or seconds < gap + _ROUNDING:
                seconds = min(seconds, gap - _TICK)
        exchange.seq = index + 1
        exchange.started = clock = max(exchange.started, clock + 2 * _TICK)
        outcome.ended = clock + max(seconds, _TICK)
        if outcome.answer:
            outcome.answered = max(outcome.answered or 0.0, outcome.ended)
    return exchanges


def _seconds(exchange: Exchange) -> float:
    return (exchange.outcome.ended or exchange.started) - exchange.started
