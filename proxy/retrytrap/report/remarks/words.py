"""What is said of a remark, and the phrases that several remarks share."""

from typing import NamedTuple

from retrytrap.history.effects import Effect
from retrytrap.history.lifecycle import Exit
from retrytrap.history.run import FailedRequest
from retrytrap.model.money import format_money
from retrytrap.model.recording import Declared
from retrytrap.report.text import noun_for, on_target


class Words(NamedTuple):
    title: str
    expected: str = ""
    observed: str = ""
    advice: str = ""
    failed: FailedRequest | None = None  # it is shown with the remark


def effect_words(effect: Effect | Declared, count: int | None = None) -> str:
    words = noun_for(effect.operation) if count is None else f"{count} {noun_for(effect.operation, count)}"
    if effect.amount is not None:
        money = f" ({format_money(effect.amount, effect.currency)})" if effect.currency else ""
        words += f" of {effect.amount}{money}"
    elif effect.currency:
        words += f" in {effect.currency}"
    return words + on_target(effect.operation, effect.target)


def ending_of(exit: Exit) -> str:
    status = exit.status or 0
    if exit.ended_by:
        return "ran out of time"
    return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
