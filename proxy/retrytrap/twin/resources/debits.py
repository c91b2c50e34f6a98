"""What becomes of ACH and SEPA debits, and of their refunds, which stay pending until the bank answers."""

from collections.abc import Iterator

from retrytrap.twin import banks
from retrytrap.twin.cards import Decline
from retrytrap.twin.resources import charges, refunds
from retrytrap.twin.routing import RESOLVERS
from retrytrap.twin.timers import Timer, timers_of
from retrytrap.twin.world import Obj, Transaction

# As in Stripe's test mode, where a live debit would take days.
PENDING_SECONDS = 180
# A program that polls is taken to have waited, since its time may be real.
PENDING_READS = 5
_REFUSED = Decline("debit_not_authorized", None, "The bank returned the debit.")


def pending_part(tx: Transaction, obj: Obj) -> Obj | None:
    """The charge or refund that this object waits for."""
    part = tx.follow(obj["latest_charge"]) if obj["object"] == "payment_intent" else obj
    return part if part and "_pending_since" in part and part["status"] == "pending" else None


def settle(tx: Transaction, pending: Obj, *, fails: bool = False) -> None:
    """A debit goes as its test account says, unless it is made to fail. A refund waits for its debit."""
    tx.is_booked, tx.test_clock = False, pending["_test_clock"]
    if pending["object"] == "charge":
        _settle_debit(tx, pending, fails)
        return
    if not fails and (debit := pending_part(tx, tx.linked(pending["charge"]))):
        _settle_debit(tx, debit, False)
    if pending["status"] == "pending" and fails:
        refunds.fail(tx, pending, "declined")
    elif pending["status"] == "pending":
        refunds.succeed(tx, pending)


def _account(tx: Transaction, pending: Obj) -> banks.Account:
    charge = tx.follow(pending.get("charge")) or pending
    return banks.account_of(tx.linked(charge["payment_method"])["_bank"])


def _settle_debit(tx: Transaction, charge: Obj, fails: bool) -> None:
    account = _account(tx, charge)
    failure = account.failure or (_REFUSED if fails else None)
    if failure or account.is_disputed:
        for refund in list(tx.select("refund", charge=charge["id"], status="pending")):
            refunds.fail(tx, refund, "unknown" if failure else "charge_for_pending_refund_disputed")
    if failure:
        charges.fail(tx, charge, failure)
    else:
        charge |= {"paid": True, "status": "succeeded", "_follow_up": "fraudulent" * account.is_disputed}
        charges.complete(tx, charge, capture_now=True)


def will_settle(tx: Transaction, obj: Obj) -> Obj | None:
    pending = pending_part(tx, obj)
    return pending if pending and not _account(tx, pending).never_settles else None


@timers_of("charge")
@timers_of("refund")
def _timers(tx: Transaction, obj: Obj) -> Iterator[Timer]:
    if will_settle(tx, obj):
        yield obj["_pending_since"] + PENDING_SECONDS, settle


def _polled(tx: Transaction, obj: Obj) -> Obj:
    if tx.method == "GET" and (pending := will_settle(tx, obj)):
        pending["_reads"] = pending.get("_reads", 0) + 1
        if pending["_reads"] > PENDING_READS:
            settle(tx, pending)
    return obj


RESOLVERS["charge"] = lambda tx, id: _polled(tx, tx.get("charge", id))
RESOLVERS["payment_intent"] = lambda tx, id: _polled(tx, tx.get("payment_intent", id))
RESOLVERS["refund"] = lambda tx, id: _polled(tx, tx.get("refund", id))
