"""Money between accounts and out of them: transfers, application fees and payouts."""

from retrytrap.formats.forms import Params
from retrytrap.twin.amounts import at_least, checked_currency, share
from retrytrap.twin.failures import ApiError
from retrytrap.twin.render import emit
from retrytrap.twin.resources import accounts, balance
from retrytrap.twin.routing import route
from retrytrap.twin.world import DAY, PLATFORM, Obj, Transaction, pick


@route("POST /v1/transfers")
def create(call: Transaction) -> Obj:
    terms = call.params | {"currency": checked_currency(call.params["currency"])}
    amount = at_least(1, call.need("amount"))
    if call.get("account", terms["destination"], "destination")["id"] == call.account:
        raise ApiError("The destination cannot be your own account.", param="destination")
    source = call.given("charge", "source_transaction")
    if not source:
        balance.require_funds(call, amount, terms["currency"])
    else:
        sent = sum(
            t["amount"] - t["amount_reversed"]
            for t in call.select("transfer", source_transaction=source["id"])
        )
        if sent + amount > source["amount_captured"]:
            raise ApiError(
                "Transfers using this transaction as a source must not exceed its amount.", param="amount"
            )
    return send(call, terms, source)


def send(call: Transaction, terms: Params, source: Obj | None, fee: int = 0) -> Obj:
    """The destination sees a transfer as a payment, which is pending for as long as its source is."""
    available_on = call.linked(source["balance_transaction"])["available_on"] if source else call.now
    transfer = call.new("transfer", terms, source_transaction=source and source["id"], source_type="card")
    if source:
        group = source["transfer_group"] or transfer["transfer_group"] or f"group_{source['id']}"
        source["transfer_group"] = transfer["transfer_group"] = group
    amount = transfer["amount"]
    transfer["balance_transaction"] = balance.post(
        call, transfer, "transfer", -amount, available_on=available_on
    )
    with call.acting_as(transfer["destination"]):
        payment = call.new(
            "charge",
            pick(transfer, "amount currency"),
            id=call.new_id("py"),
            amount_captured=amount,
            application_fee_amount=fee or None,
            captured=True,
            paid=True,
            payment_method_details={"type": "stripe_account", "stripe_account": {}},
            source_transfer=transfer["id"],
            status="succeeded",
            _then="",
        )
    payment["balance_transaction"] = balance.post(
        call, payment, "payment", amount, available_on=available_on, application_fee=fee
    )
    transfer["destination_payment"] = payment["id"]
    emit(call, "transfer.created", transfer)
    return transfer


@route("POST /v1/transfers/{id}/reversals")
def create_reversal(call: Transaction, transfer: Obj) -> Obj:
    amount = _portion(call, transfer["amount"] - transfer["amount_reversed"], transfer["id"], "reversed")
    payment = call.linked(transfer["destination_payment"])
    if call.params.get("refund_application_fee") and payment["application_fee"]:
        fee = call.linked(payment["application_fee"])
        if part := min(
            share(fee["amount"], amount, transfer["amount"]), fee["amount"] - fee["amount_refunded"]
        ):
            return_fee(call, fee, part, {})
    return reverse(call, transfer, amount, pick(call.params, "metadata"))


def _portion(call: Transaction, left: int, id: str, verb: str) -> int:
    amount = left if call.params.get("amount") is None else at_least(1, call.params["amount"])
    if not left:
        raise ApiError(f"{id} has already been fully {verb}.")
    if amount > left:
        raise ApiError(f"No more than {left} of {id} can be {verb}.", param="amount")
    return amount


def reverse(call: Transaction, transfer: Obj, amount: int, given: Params) -> Obj:
    money = {"amount": amount, "currency": transfer["currency"]}
    transfer["amount_reversed"] += amount
    transfer["reversed"] = transfer["amount_reversed"] == transfer["amount"]
    reversal = call.new("transfer_reversal", given | money, transfer=transfer["id"])
    reversal["balance_transaction"] = balance.post(call, reversal, "transfer_refund", amount)
    payment = call.linked(transfer["destination_payment"])
    payment["amount_refunded"] += amount
    payment["refunded"] = payment["amount_refunded"] >= payment["amount"]
    with call.acting_as(transfer["destination"]):
        refund = call.new("refund", money, id=call.new_id("pyr"), charge=payment["id"], status="succeeded")
    refund["source_transfer_reversal"] = reversal["id"]
    refund["balance_transaction"] = balance.post(call, refund, "payment_refund", -amount)
    reversal["destination_payment_refund"] = refund["id"]
    emit(call, "transfer.reversed", transfer)
    return reversal


def collect_fee(call: Transaction, payment: Obj, amount: int, origin: Obj, available_on: int) -> str:
    """The platform's side of a fee that the payment's transaction has already paid."""
    with call.acting_as(PLATFORM):
        fee = call.new(
            "application_fee",
            account=payment["_account"],
            amount=amount,
            charge=payment["id"],
            currency=payment["currency"],
            originating_transaction=None if origin is payment else origin["id"],
        )
    fee["balance_transaction"] = balance.post(call, fee, "application_fee", amount, available_on=available_on)
    payment["application_fee"] = fee["id"]
    emit(call, "application_fee.created", fee)
    return str(fee["id"])


@route("POST /v1/application_fees/{id}/refunds")
def refund_fee(call: Transaction, fee: Obj) -> Obj:
    amount = _portion(call, fee["amount"] - fee["amount_refunded"], fee["id"], "refunded")
    return return_fee(call, fee, amount, pick(call.params, "metadata"))


def return_fee(call: Transaction, fee: Obj, amount: int, given: Params) -> Obj:
    fee["amount_refunded"] += amount
    fee["refunded"] = fee["amount_refunded"] == fee["amount"]
    with call.acting_as(PLATFORM):
        refund = call.new("fee_refund", given, amount=amount, currency=fee["currency"], fee=fee["id"])
    refund["balance_transaction"] = balance.post(call, refund, "application_fee_refund", -amount)
    balance.post(call, refund | {"_account": fee["account"]}, "adjustment", amount)
    emit(call, "application_fee.refunded", fee)
    return refund


@route("POST /v1/payouts")
def create_payout(call: Transaction) -> Obj:
    amount, currency = at_least(1, call.params["amount"]), checked_currency(call.params["currency"])
    destination = accounts.payout_destination(call, currency)
    balance.require_funds(call, amount, currency)
    instant = call.params.get("method") == "instant"
    payout = call.new(
        "payout",
        {"method": "standard", "source_type": "card"} | call.params,
        arrival_date=call.now + (0 if instant else 2 * DAY),
        currency=currency,
        destination=destination["id"],
        status="pending",
        type=destination["object"],
    )
    payout["balance_transaction"] = balance.post(call, payout, "payout", -amount)
    emit(call, "payout.created", payout)
    return payout


@route("POST /v1/payouts/{payout}/cancel")
def cancel_payout(call: Transaction, payout: Obj) -> Obj:
    if payout["status"] != "pending":
        raise ApiError(
            f"Payouts can only be canceled while they are pending. This one is {payout['status']}."
        )
    payout["status"] = "canceled"
    payout["failure_balance_transaction"] = balance.post(call, payout, "payout_cancel", payout["amount"])
    emit(call, "payout.canceled", payout)
    return payout
