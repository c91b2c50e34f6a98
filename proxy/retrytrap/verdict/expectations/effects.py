"""Compares the effects that a run had with those that its scenario declares."""

from collections import Counter
from collections.abc import Iterator, Sequence

from retrytrap.model.findings import Effect
from retrytrap.model.money import format_money
from retrytrap.model.recording import Declared, fits
from retrytrap.model.results import Check


def check_effects(declared: Sequence[Declared], effects: Sequence[Effect]) -> Iterator[Check]:
    """An effect whose outcome is unknown can neither pass a run nor fail it."""
    relevant = [
        effect
        for effect in effects
        if effect.moves_money or any(is_declared(effect, wanted) for wanted in declared)
    ]
    missing, extra = _unmatched(declared, [effect for effect in relevant if effect.certain])
    surely_missing, maybe_extra = _unmatched(declared, relevant)
    expected = "; ".join(words_for(wanted, wanted.count) for wanted in declared) or "no money moves"
    observed = _summary(relevant)
    if missing:
        yield Check(
            level="fail" if surely_missing else "inconclusive",
            code="effects-missing",
            title=f"a declared effect {'did not happen' if surely_missing else 'may not have happened'}",
            expected=expected,
            observed=observed,
        )
    if maybe_extra:
        yield Check(
            level="fail" if extra else "inconclusive",
            code="effects-extra",
            title=f"more {'happened' if extra else 'may have happened'} than was declared",
            expected=expected,
            observed=observed,
        )


def is_declared(effect: Effect, wanted: Declared) -> bool:
    return fits(wanted, effect.operation, (effect.target, *effect.aliases), effect.amount, effect.currency)


def _unmatched(declared: Sequence[Declared], effects: Sequence[Effect]) -> tuple[int, int]:
    """How many declared effects, and how many real ones, are left over in the best pairing.

    Declarations may overlap ("a refund", "a refund of 7500"), so taking the first that fits is not enough.
    """
    room = [wanted.count for wanted in declared]
    # For each declaration: the effects paired with it, counted by which declarations they fit.
    paired: list[Counter[tuple[int, ...]]] = [Counter() for _ in declared]

    def place(options: tuple[int, ...], tried: set[int]) -> bool:
        for index in options:
            if room[index]:
                room[index] -= 1
                paired[index][options] += 1
                return True
        fresh = [index for index in options if index not in tried]
        tried.update(fresh)
        for index in fresh:
            for other in +paired[index]:
                if place(other, tried):
                    paired[index].update({other: -1})
                    paired[index][options] += 1
                    return True
        return False

    extra = sum(
        not place(tuple(index for index, wanted in enumerate(declared) if is_declared(effect, wanted)), set())
        for effect in effects
    )
    return sum(room), extra


def _summary(effects: Sequence[Effect]) -> str:
    counts = Counter((words_for(effect), effect.certain) for effect in effects)
    parts = [f"{'' if certain else 'up to '}{count} x {words}" for (words, certain), count in counts.items()]
    return "; ".join(parts[:10] + ["..."] * (len(parts) > 10)) or "none"


def words_for(effect: Effect | Declared, count: int | None = None) -> str:
    words = effect.operation if count is None else f"{count} x {effect.operation}"
    if effect.amount is not None:
        money = f" ({format_money(effect.amount, effect.currency)})" if effect.currency else ""
        words += f" of {effect.amount}{money}"
    elif effect.currency:
        words += f" in {effect.currency}"
    return f"{words} on {effect.target}" if effect.target else words
