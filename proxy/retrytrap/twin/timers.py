"""What falls due as time passes, such as a renewal, on the twin's own clock or on a test clock.

Nothing is queued. Each kind of object says what is due for one as it is now, so no timer can go stale.
"""

from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter

from retrytrap.model.errors import Unsupported
from retrytrap.twin.errors import ApiError
from retrytrap.twin.world import Obj, Transaction

Action = Callable[[Transaction, Obj], object]
# A time, or None for never, and the action to take then. The action must change the object so that this timer is no
# longer due.
Timer = tuple[int | None, Action]
Rule = Callable[[Transaction, Obj], Iterable[Timer]]

# What is due at one instant happens in this order: a schedule changes a subscription before it renews.
_KINDS = ("charge", "refund", "subscription_schedule", "subscription", "invoice", "checkout.session")
_RULES: dict[str, Rule] = {}


def timers_of(kind: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES[kind] = rule
        return rule

    return register


def _on_clock(tx: Transaction) -> list[Obj]:
    """The objects that follow the transaction's test clock, or the twin's own clock if it has none."""
    return [obj for kind in _KINDS for obj in list(tx.select(kind, _test_clock=tx.test_clock))[::-1]]


def pass_time(tx: Transaction, until: int, only: Sequence[Obj] = ()) -> None:
    """Runs the timers that fall due up to `until`, in order: those of every object, unless `only` lists some.

    The money that they move stays out of the books, because no request asked for it.
    """
    tx.is_booked = False
    while waiting := [(due[0], obj) for obj in only or _on_clock(tx) if (due := _due(tx, obj, until))]:
        tx.set_time(max(min(when for when, _ in waiting), tx.billing_time))
        for obj in (obj for when, obj in waiting if when <= tx.billing_time):
            if due := _due(tx, obj, tx.billing_time):
                try:
                    due[1](tx, obj)
                # There is no request to refuse, and we do not know what Stripe does.
                except ApiError as refusal:
                    raise Unsupported(f"what becomes of {obj['id']} after this: {refusal}") from None
    tx.set_time(until)


def _due(tx: Transaction, obj: Obj, until: int) -> tuple[int, Action] | None:
    timers = _RULES[obj["object"]](tx, obj)
    due = [(when, action) for when, action in timers if when is not None and when <= until]
    return min(due, key=itemgetter(0), default=None)
