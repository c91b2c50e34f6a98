"""Money that the twin moved and the audit did not count, or the reverse, is never a pass."""

from retrytrap.model.findings import Disagreement
from retrytrap.model.money import format_money
from retrytrap.model.movements import Movement
from retrytrap.model.results import Check


def check_of_disagreement(found: Disagreement) -> Check:
    return Check(
        level="inconclusive",
        code="books",
        title=f"#{found.steps[0].seq}: the twin's books and the audit disagree on the money that moved",
        expected=f"{_words(found.counted)}, by the audit",
        observed=f"{_words(found.booked)}, by the twin's books",
        advice="This is a bug in retrytrap, so please report it. Check these calls yourself for a duplicate.",
        steps=found.steps,
    )


def _words(movements: list[Movement]) -> str:
    return "; ".join(map(_one, movements)) or "nothing"


def _one(moved: Movement) -> str:
    amount = "some money" if moved.amount is None else format_money(moved.amount, moved.currency)
    return f"{amount} {moved.flow.replace(' ', ' the ')}" + (
        "" if moved.standing == "settled" else f", {moved.standing}"
    )
