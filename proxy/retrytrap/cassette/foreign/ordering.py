"""Gives exchanges the strict order that a cassette has, from clocks that are coarse or absent."""

from retrytrap.model.recording import Exchange

_TICK = 1e-5
# Recorders round to the millisecond, so a shorter overlap is no sign of concurrency.
_ROUNDING = 0.002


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
