"""Refunds, by every route. They never exceed what was captured."""

from retrytrap.formats.forms import Params
from retrytrap.model.errors import Unsupported
from retrytrap.model.money import format_money
from retrytrap.twin.amounts import at_least, share
from retrytrap.twin.errors import ApiError, Invalid
from retrytrap.twin.events import emit, emitting, on
from retrytrap.twin.listing import list_of
from retrytrap.twin.params import pick
from retrytrap.twin.resources import balance, transfers
from retrytrap.twin.routing import route
from retrytrap.twin.world import Obj, Transaction, no_such

# From this API version on, to give back an authorisation or a part of one makes no refund.
RELEASES_SILENTLY = "2025-03-31"


@route("POST /v1/refunds")
def create(tx: Transaction) -> Obj:
    params = tx.params
    if params.get("origin"):
        raise Unsupported("refunds from a customer's cash balance")
    if params.get("amount") is not None:
        at_least(1, params["amount"])
    if params.get("charge"):
        charge = tx.get("charge", params["charge"])
        if params.get("payment_intent") not in (None, charge["payment_intent"]):
            raise ApiError("The charge does not belong to that PaymentIntent.", param="payment_intent")
    elif intent := tx.given("payment_intent"):
        charge = tx.follow(intent["latest_charge"]) or {"status": "failed"}
        if charge["status"] == "failed":
            raise ApiError(
                f"This PaymentIntent ({intent['id']}) does not have a successful charge to refund."
            )
    else:
        raise Invalid(
            "One of the following params should be provided for this request: payment_intent or charge."
        )
    return refund_charge(tx, charge, params)


@route("POST /v1/charges/{charge}/refunds")
def create_on_charge(tx: Transaction, charge: Obj) -> Obj:
    return refund_charge(tx, charge, tx.params)


@route("POST /v1/charges/{charge}/refund")
def create_and_show_charge(tx: Transaction, charge: Obj) -> Obj:
    refund_charge(tx, charge, tx.params)
    return charge


def refund_charge(tx: Transaction, charge: Obj, params: Params) -> Obj:
    amount = _amount(tx, charge, params)
    if not charge["captured"]:
        return release(tx, charge, pick(params, "metadata reason"))
    is_debit = "_pending_since" in charge
    pends = is_debit or charge["_follow_up"] == "refund pends"
    refund = _new(tx, charge, amount, pick(params, "metadata reason"), "pending" if pends else "succeeded")
    kind = "payment_refund" if charge["source_transfer"] or is_debit else "refund"
    refund["balance_transaction"] = balance.post(tx, refund, kind, -amount)
    _unwind_connect(tx, charge, refund, params)
    emit(tx, "refund.created", refund)
    emit(tx, "charge.refunded", charge)
    answer = dict(refund)  # what the card's bank does next comes after this answer
    if is_debit:
        refund["_pending_since"] = tx.billing_time
    elif pends:
        succeed(tx, refund)
    elif charge["_follow_up"] == "refund fails":
        fail(tx, refund, "expired_or_canceled_card")
    return answer


def _whole(charge: Obj) -> int:
    """The most that `amount_refunded` can reach. In older API versions this includes what was not captured."""
    return int(
        charge["amount_captured"] + charge.get("_released", 0) if charge["captured"] else charge["amount"]
    )


def _amount(tx: Transaction, charge: Obj, params: Params) -> int:
    id, currency = charge["id"], charge["currency"]
    whole = _whole(charge)
    left = 0 if charge.get("_released") == charge["amount"] else whole - charge["amount_refunded"]
    amount = left if params.get("amount") is None else at_least(1, params["amount"])
    if charge["status"] == "failed":
        raise ApiError(f"Charge {id} has failed, so it cannot be refunded.", code="charge_not_refundable")
    if left <= 0:
        raise ApiError(f"Charge {id} has already been refunded.", code="charge_already_refunded")
    if charge["disputed"] and not tx.linked(charge["dispute"])["is_charge_refundable"]:
        raise ApiError(f"Charge {id} has been charged back; cannot issue a refund.", code="charge_disputed")
    if not charge["captured"] and charge["payment_intent"]:
        raise ApiError(
            "This uncaptured Charge was created by a PaymentIntent. Cancel the PaymentIntent instead."
        )
    if not charge["captured"] and amount < whole:
        raise ApiError("You cannot partially refund an uncaptured charge.", param="amount")
    if amount > left:
        what, limit = ("charge amount", whole) if amount > whole else ("unrefunded amount on charge", left)
        asked, most = format_money(amount, currency), format_money(limit, currency)
        raise ApiError(f"Refund amount ({asked}) is greater than {what} ({most})", param="amount")
    return int(amount)


def _new(tx: Transaction, charge: Obj, amount: int, given: Params, status: str) -> Obj:
    charge["amount_refunded"] += amount
    charge["refunded"] = charge["amount_refunded"] >= _whole(charge)
    method = charge["payment_method_details"]["type"]
    way = {"sepa_debit": "eu_bank_transfer", "card": "card"}.get(method, "us_bank_transfer")
    details = {"type": way, way: {"reference_status": "pending"}}
    links = {
        "charge": charge["id"],
        "destination_details": details,
        "payment_intent": charge["payment_intent"],
    }
    return tx.new("refund", given | links, amount=amount, currency=charge["currency"], status=status)


def release(tx: Transaction, charge: Obj, given: Params | None = None) -> Obj:
    """Gives back what was authorised and not captured, as a refund. No money had moved."""
    charge["_released"] = charge["amount"] - charge["amount_captured"]
    refund = _new(tx, charge, charge["_released"], given or {}, "succeeded")
    emit(tx, "charge.refunded", charge)
    return refund


def _unwind_connect(tx: Transaction, charge: Obj, refund: Obj, params: Params) -> None:
    """The transfer and the fee go back in proportion. The last refund takes what rounding has left."""

    def portion(whole: int, returned: int) -> int:
        left, part = whole - returned, share(whole, refund["amount"], charge["amount_captured"])
        return left if charge["refunded"] else min(part, left)

    if params.get("reverse_transfer"):
        if not charge["transfer"]:
            raise ApiError(f"Cannot reverse transfer on charge {charge['id']} because it has no transfer.")
        transfer = tx.linked(charge["transfer"])
        if amount := portion(transfer["amount"], transfer["amount_reversed"]):
            reversal = transfers.reverse(tx, transfer, amount, {"source_refund": refund["id"]})
            refund["transfer_reversal"] = reversal["id"]
    if params.get("refund_application_fee") and charge["application_fee"]:
        fee = tx.linked(charge["application_fee"])
        if amount := portion(fee["amount"], fee["amount_refunded"]):
            transfers.return_fee(tx, fee, amount, {})


def succeed(tx: Transaction, refund: Obj) -> None:
    with emitting(tx, "refund.updated", refund):
        refund["status"] = "succeeded"


@on("refund.updated")
def _on_update(tx: Transaction, refund: Obj) -> None:
    """Emits the same event under its older name."""
    emit(tx, "charge.refund.updated", refund)


def fail(tx: Transaction, refund: Obj, reason: str) -> None:
    charge = tx.linked(refund["charge"])
    with emitting(tx, "refund.updated", refund):
        refund |= {"status": "failed", "failure_reason": reason}
        refund["failure_balance_transaction"] = balance.post(tx, refund, "refund_failure", refund["amount"])
    charge |= {"amount_refunded": charge["amount_refunded"] - refund["amount"], "refunded": False}
    emit(tx, "refund.failed", refund)


@route("POST /v1/refunds/{refund}/cancel")
def cancel(tx: Transaction, refund: Obj) -> Obj:
    # Only a refund that waits for the customer's bank details can be cancelled, and none here does.
    raise ApiError(f"Refund {refund['id']} cannot be canceled, because its status is {refund['status']}.")


@route("GET /v1/charges/{charge}/refunds")
def list_on_charge(tx: Transaction, charge: Obj) -> Obj:
    return list_of(tx, "refund", charge=charge["id"])


@route("GET /v1/charges/{charge}/refunds/{refund}")
def get_on_charge(tx: Transaction, charge: Obj, id: str) -> Obj:
    refund = tx.get("refund", id)
    if refund["charge"] != charge["id"]:
        raise no_such("refund", id)
    return refund
