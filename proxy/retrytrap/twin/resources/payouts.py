"""Payouts: money from an account's balance to its bank."""

from retrytrap.twin.amounts import at_least, checked_currency
from retrytrap.twin.errors import ApiError
from retrytrap.twin.events import emit
from retrytrap.twin.periods import DAY
from retrytrap.twin.resources import accounts, balance
from retrytrap.twin.routing import route
from retrytrap.twin.world import Obj, Transaction


@route("POST /v1/payouts")
def create_payout(tx: Transaction) -> Obj:
    amount, currency = at_least(1, tx.params["amount"]), checked_currency(tx.params["currency"])
    destination = accounts.payout_destination(tx, currency)
    balance.require_funds(tx, amount, currency)
    instant = tx.params.get("method") == "instant"
    payout = tx.new(
        "payout",
        {"method": "standard", "source_type": "card"} | tx.params,
        arrival_date=tx.now + (0 if instant else 2 * DAY),
        currency=currency,
        destination=destination["id"],
        status="pending",
        type=destination["object"],
    )
    payout["balance_transaction"] = balance.post(tx, payout, "payout", -amount)
    emit(tx, "payout.created", payout)
    return payout


@route("POST /v1/payouts/{payout}/cancel")
def cancel_payout(tx: Transaction, payout: Obj) -> Obj:
    if payout["status"] != "pending":
        raise ApiError(
            f"Payouts can only be canceled while they are pending. This one is {payout['status']}."
        )
    payout["status"] = "canceled"
    payout["failure_balance_transaction"] = balance.post(tx, payout, "payout_cancel", payout["amount"])
    emit(tx, "payout.canceled", payout)
    return payout
