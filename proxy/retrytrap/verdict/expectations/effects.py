"""Compares the effects that a run had with those that its scenario declares."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from retrytrap.model.findings import Effect, Step, noun_for, on_target
from retrytrap.model.money import format_money, format_sums
from retrytrap.model.recording import HOLD, Declared
from retrytrap.model.results import Check
from retrytrap.verdict.expectations.pairing import is_wanted, relevant_to, unmatched

_MOST_SHOWN = 10
_REPEATED = (
    "Derive one key from the ticket or order id, store the request with it, and repeat exactly that request."
    " If each was intended, raise `count` in `expect.effects`."
)
_REPEATED_KEYLESS = (
    "No key is known to protect this write, so save a record of it before you send it. Then either send it at"
    " most once, or look for its result before a retry and stop if you are still in doubt. If each was intended,"
    " raise `count` in `expect.effects`."
)
_UNDECLARED = (
    "After a failure that may hide a commit, repeat the call with the same key, and move the money another way only"
    " after a definite refusal. If this effect is intended, add it to `expect.effects`."
)
_MISSING = (
    "If the API honours idempotency keys, give each intended effect a key of its own, and repeat the call with that"
    " key until it succeeds. If the agent may stop instead, set `expect.may_give_up`."
)
_GIVEN_BACK = (
    "An effect does not count if the agent gave its money back. If that is intended, declare it too."
)
_UNCAPTURED = (
    "A hold is not a payment until it is captured. Repeat the capture with one key, or release it and stop."
)


def check_effects(
    declared: Sequence[Declared], effects: Sequence[Effect], steps_of: Callable[[list[int]], list[Step]]
) -> Iterator[Check]:
    """An effect whose outcome is unknown can neither pass a run nor fail it. `steps_of` takes positions, from 0."""
    relevant = relevant_to(declared, effects)
    whole, standing = _after_compensation(relevant, declared)
    missing, _ = unmatched(declared, _certain(whole))
    surely_missing, _ = unmatched(declared, whole)
    # To release a hold, or void an invoice, in place of what was declared is to give up.
    standing = [_as_payment(effect, declared) for effect in standing if not (missing and effect.releases)]
    extra, maybe_extra = unmatched(declared, _certain(standing))[1], unmatched(declared, standing)[1]
    expected = "; ".join(words_for(wanted, wanted.count) for wanted in declared) or "no money moves"
    observed = _summary(relevant)
    if missing:
        is_held = any(effect.operation == HOLD for effect in relevant)
        yield Check(
            level="fail" if surely_missing else "inconclusive",
            code="effects-missing",
            title=f"a declared effect {'did not happen' if surely_missing else 'may not have happened'}",
            expected=expected,
            observed=observed,
            advice=_GIVEN_BACK if len(whole) < len(relevant) else _UNCAPTURED if is_held else _MISSING,
            steps=steps_of([effect.seq - 1 for effect in relevant[:_MOST_SHOWN]]),
        )
    if surplus := extra or maybe_extra:
        repeated = _REPEATED if surplus[0].honours_keys else _REPEATED_KEYLESS
        shown = {effect.seq - 1 for effect in (*relevant[:_MOST_SHOWN], *surplus[:_MOST_SHOWN])}
        yield Check(
            level="fail" if extra else "inconclusive",
            code="effects-extra",
            title=f"more {'happened' if extra else 'may have happened'} than was declared",
            expected=expected,
            observed=observed + _worth(surplus),
            advice=repeated if is_wanted(surplus[0], declared) else _UNDECLARED,
            steps=steps_of(sorted(shown)),
        )


def _after_compensation(
    effects: list[Effect], declared: Sequence[Declared]
) -> tuple[list[Effect], list[Effect]]:
    """Those of which nothing was given back, and those of which something stands. To give back is no excess."""
    left = {effect.seq: abs(effect.amount or 0) for effect in effects}
    touched, compensations = set(), set()
    # To refund a buyer, unaware that the seller was paid, does not lead back to where things began.
    given_back = {effect.gives_back for effect in effects}
    overlooked = any(
        effect.certain and not effect.known and effect.gives_back is None and effect.seq not in given_back
        for effect in effects
    )
    for effect in () if overlooked else effects:
        if effect.gives_back in left and effect.certain and not is_wanted(effect, declared):
            left[effect.gives_back] -= abs(effect.amount or 0)
            touched.add(effect.gives_back)
            compensations.add(effect.seq)
    own = [effect for effect in effects if effect.seq not in compensations]
    return (
        [effect for effect in own if effect.seq not in touched],
        [effect for effect in own if effect.seq not in touched or left[effect.seq] > 0],
    )


def _as_payment(effect: Effect, declared: Sequence[Declared]) -> Effect:
    """A hold is on the way to a declared payment, which may capture less."""
    if effect.operation != HOLD or is_wanted(effect, declared):
        return effect
    amounts = (wanted.amount for wanted in declared if (wanted.amount or 0) <= (effect.amount or 0))
    payments = (replace(effect, operation="payment", amount=amount or effect.amount) for amount in amounts)
    return next((payment for payment in payments if is_wanted(payment, declared)), effect)


def _certain(effects: list[Effect]) -> list[Effect]:
    return [effect for effect in effects if effect.certain]


def _summary(effects: Sequence[Effect]) -> str:
    alike: defaultdict[tuple[str, bool], list[Effect]] = defaultdict(list)
    for effect in effects:
        alike[words_for(effect), effect.certain].append(effect)
    parts = ["up to " * (not each[0].certain) + words_for(each[0], len(each)) for each in alike.values()]
    return "; ".join(parts[:_MOST_SHOWN] + ["..."] * (len(parts) > _MOST_SHOWN)) or "none"


def _worth(surplus: list[Effect]) -> str:
    sums = Counter[str | None]()
    for effect in surplus:
        if effect.amount and effect.currency:
            sums[effect.currency] += abs(effect.amount)
    return f". That is {format_sums(sums)} too much" if sums else ""


def words_for(effect: Effect | Declared, count: int | None = None) -> str:
    words = noun_for(effect.operation) if count is None else f"{count} {noun_for(effect.operation, count)}"
    if effect.amount is not None:
        money = f" ({format_money(effect.amount, effect.currency)})" if effect.currency else ""
        words += f" of {effect.amount}{money}"
    elif effect.currency:
        words += f" in {effect.currency}"
    return words + on_target(effect.operation, effect.target)
