"""Pairs real effects with declared ones."""

from collections import Counter
from collections.abc import Sequence

from retrytrap.model.findings import Effect
from retrytrap.model.recording import Declared, fits


def is_declared(effect: Effect, wanted: Declared) -> bool:
    return fits(wanted, effect.operation, (effect.target, *effect.aliases), effect.amount, effect.currency)


def is_wanted(effect: Effect, declared: Sequence[Declared]) -> bool:
    return any(is_declared(effect, wanted) for wanted in declared)


def relevant_to(declared: Sequence[Declared], effects: Sequence[Effect]) -> list[Effect]:
    return [effect for effect in effects if effect.moves_money or is_wanted(effect, declared)]


def lacking_from(declared: list[Declared], effects: Sequence[Effect]) -> list[Declared]:
    return [each for each in declared if sum(is_declared(effect, each) for effect in effects) < each.count]


def unmatched(declared: Sequence[Declared], effects: Sequence[Effect]) -> tuple[int, list[Effect]]:
    """How many declared effects, and which real ones, are left over in the best pairing.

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

    extra = [
        effect
        for effect in effects
        if not place(
            tuple(index for index, wanted in enumerate(declared) if is_declared(effect, wanted)), set()
        )
    ]
    return sum(room), extra
