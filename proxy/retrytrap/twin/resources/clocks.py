"""Test clocks, on which a customer's billing runs ahead of time."""

from retrytrap.twin.errors import ApiError, Invalid
from retrytrap.twin.events import emit
from retrytrap.twin.params import refuse_unmodelled
from retrytrap.twin.periods import DAY, YEAR, after, checked_time
from retrytrap.twin.resources import billing_cycles, customers
from retrytrap.twin.routing import route
from retrytrap.twin.timers import pass_time
from retrytrap.twin.world import Obj, Transaction, remove

KIND = "test_helpers.test_clock"


@route("POST /v1/test_helpers/test_clocks")
def create(tx: Transaction) -> Obj:
    refuse_unmodelled(tx.params, "customer")
    checked_time(tx.params["frozen_time"], "frozen_time")
    clock = tx.new(KIND, tx.params, deletes_after=tx.now + 30 * DAY, status="ready")
    return emit(tx, f"{KIND}.created", clock)


@route("POST /v1/test_helpers/test_clocks/{test_clock}/advance")
def advance(tx: Transaction, clock: Obj) -> Obj:
    """Answers "advancing", as Stripe does, although the clock is ready before the next request can ask."""
    now, until, tx.test_clock = clock["frozen_time"], tx.params["frozen_time"], clock["id"]
    running = (each for each in tx.select("subscription", test_clock=clock["id"]) if each["_subscriber"])
    intervals = (billing_cycles.interval_of(billing_cycles.items_of(tx, each)) for each in running)
    latest = min((after(now, interval, 2) for interval in intervals), default=now + 2 * YEAR)
    if checked_time(until, "frozen_time") <= now:
        raise Invalid("`frozen_time` must be after the clock's current time.", param="frozen_time")
    if until > latest:
        raise ApiError(
            f"A test clock advances by at most two of its shortest billing intervals, here to {latest}.",
            param="frozen_time",
        )
    answer = clock | {"status": "advancing", "status_details": {"advancing": {"target_frozen_time": until}}}
    emit(tx, f"{KIND}.advancing", answer)
    pass_time(tx, until)
    emit(tx, f"{KIND}.ready", clock)
    return answer


@route("DELETE /v1/test_helpers/test_clocks/{test_clock}")
def delete(tx: Transaction, clock: Obj) -> Obj:
    tx.test_clock = clock["id"]
    for customer in list(tx.select("customer", test_clock=clock["id"])):
        customers.delete(tx, customer)
    emit(tx, f"{KIND}.deleted", clock)
    return remove(clock)
