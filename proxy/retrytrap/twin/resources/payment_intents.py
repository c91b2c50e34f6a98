"""PaymentIntents: the state machine in front of a charge."""

from retrytrap.formats.forms import Params
from retrytrap.model.errors import Unsupported
from retrytrap.twin import cards
from retrytrap.twin.amounts import check_chargeable, checked_currency
from retrytrap.twin.cards import Decline
from retrytrap.twin.errors import ApiError, Invalid
from retrytrap.twin.events import emit, on
from retrytrap.twin.params import omit, pick, refuse_unmodelled
from retrytrap.twin.render import render
from retrytrap.twin.resources import charges, payment_methods, refunds
from retrytrap.twin.resources.intents import (
    UNCONFIRMED,
    await_customer,
    error_of,
    must_authenticate,
    new_intent,
    take_method,
    unexpected_state,
    verify_microdeposits,
)
from retrytrap.twin.routing import route
from retrytrap.twin.shapes import snapshot
from retrytrap.twin.world import Obj, Transaction, assign

_FIXED_ONCE_CONFIRMED = "amount currency payment_method capture_method application_fee_amount"


@route("POST /v1/payment_intents")
def create(tx: Transaction) -> Obj:
    params = tx.params
    for name in ("off_session", "return_url"):
        if params.get(name) and not params.get("confirm"):
            raise Invalid(
                f"The parameter `{name}` cannot be passed unless `confirm` is set to true.", param=name
            )
    intent = open_intent(tx, params)
    return _confirm(tx, intent, params) if params.get("confirm") else intent


def open_intent(tx: Transaction, params: Params) -> Obj:
    intent = new_intent(tx, "payment_intent", params)
    intent["managed_payments"] = {"enabled": False}
    intent["capture_method"] = intent["capture_method"] or "automatic"
    intent["confirmation_method"] = intent["confirmation_method"] or "automatic"
    _check_terms(tx, intent)
    take_method(tx, intent, params)
    emit(tx, "payment_intent.created", intent)
    return intent


def _check_terms(tx: Transaction, intent: Obj) -> None:
    intent["currency"] = checked_currency(intent["currency"] or "")
    check_chargeable(intent["amount"], intent["currency"])
    charges.check_connect(tx, intent)
    options = (intent["payment_method_options"] or {}).get("card") or {}
    refuse_unmodelled(options, "installments")
    for name in ("request_multicapture", "request_overcapture", "request_incremental_authorization"):
        if options.get(name) == "if_available":
            raise Unsupported(f"the parameter payment_method_options[card][{name}]")


@route("POST /v1/payment_intents/{intent}")
def update(tx: Transaction, intent: Obj) -> Obj:
    if intent["status"] not in UNCONFIRMED and (fixed := pick(tx.params, _FIXED_ONCE_CONFIRMED)):
        raise unexpected_state(tx, intent, f"update the {min(fixed)} of", min(fixed))
    assign(intent, tx.params)
    _check_terms(tx, intent)
    if intent["status"] in UNCONFIRMED:
        take_method(tx, intent, tx.params)
        if not intent["payment_method"]:
            intent["status"] = "requires_payment_method"
    return intent


@route("POST /v1/payment_intents/{intent}/confirm")
def confirm(tx: Transaction, intent: Obj) -> Obj:
    if intent["status"] not in UNCONFIRMED:
        blamed = intent["status"] == "canceled" and tx.params.get("payment_method")
        raise unexpected_state(tx, intent, "confirm", "payment_method" if blamed else None)
    assign(intent, omit(tx.params, "client_secret"))
    _check_terms(tx, intent)
    take_method(tx, intent, tx.params)
    return _confirm(tx, intent, tx.params)


def _confirm(tx: Transaction, intent: Obj, params: Params) -> Obj:
    if not intent["payment_method"] and intent["customer"]:
        intent["payment_method"] = tx.linked(intent["customer"])["default_source"]
    if not intent["payment_method"]:
        message = "You cannot confirm this PaymentIntent because it's missing a payment method."
        raise ApiError(message, code="payment_intent_unexpected_state", payment_intent=render(tx, intent))
    unattended = bool(params.get("off_session") or params.get("error_on_requires_action"))
    if failure := attempt(tx, intent, off_session=unattended):
        raise failure
    return intent


def attempt(tx: Transaction, intent: Obj, *, off_session: bool) -> ApiError | None:
    """Tries the intent's payment method. A decline is returned, since an invoice outlives one."""
    method = tx.linked(intent["payment_method"])
    payment_methods.check_usable(method, intent["customer"])
    decline = payment_methods.decline_of(method)
    if must_authenticate(tx, intent, method, off_session=off_session):
        if not off_session or "_bank" in method or intent["invoice"]:
            await_customer(tx, intent)
            return None
        decline = cards.NEEDS_AUTHENTICATION
    charge = charges.authorise(tx, intent, method, decline, intent["id"])
    intent |= {"latest_charge": charge["id"], "next_action": None, "last_payment_error": None}
    if intent["setup_future_usage"] and intent["customer"] and not decline:
        payment_methods.link(tx, method, intent["customer"])
    method["_spent"] = not method["customer"] and not intent["setup_future_usage"]
    if decline:
        _fail(tx, intent, charge, decline)
        shown = render(tx, intent)
        return charges.declined(
            decline, charge=charge["id"], payment_intent=shown, payment_method=snapshot(method)
        )
    options = (intent["payment_method_options"] or {}).get("card") or {}
    manual = (options.get("capture_method") or intent["capture_method"]) == "manual"
    charges.complete(tx, charge, capture_now=not manual)
    if charge["status"] == "pending":
        intent["status"] = "processing"
        emit(tx, "payment_intent.processing", intent)
    elif manual:
        intent |= {"status": "requires_capture", "amount_capturable": intent["amount"]}
        emit(tx, "payment_intent.amount_capturable_updated", intent)
    else:
        _succeed(tx, intent, charge)
    return None


def _succeed(tx: Transaction, intent: Obj, charge: Obj) -> None:
    intent |= {"status": "succeeded", "amount_capturable": 0, "amount_received": charge["amount_captured"]}
    emit(tx, "payment_intent.succeeded", intent)


def _fail(tx: Transaction, intent: Obj, charge: Obj, decline: Decline) -> None:
    error = error_of(decline, tx.linked(charge["payment_method"])) | {"charge": charge["id"]}
    intent |= {"status": "requires_payment_method", "payment_method": None, "last_payment_error": error}
    emit(tx, "payment_intent.payment_failed", intent)


@on("charge.succeeded", "charge.failed")
def _on_debit_settled(tx: Transaction, charge: Obj) -> None:
    intent = tx.follow(charge["payment_intent"])
    if intent and intent["status"] == "processing":
        if charge["paid"]:
            _succeed(tx, intent, charge)
        else:
            _fail(tx, intent, charge, Decline(charge["failure_code"], None, charge["failure_message"]))


@route("POST /v1/payment_intents/{intent}/verify_microdeposits")
def verify(tx: Transaction, intent: Obj) -> Obj:
    verify_microdeposits(tx, intent)
    return _confirm(tx, intent, {})


@route("POST /v1/payment_intents/{intent}/capture")
def capture(tx: Transaction, intent: Obj) -> Obj:
    if intent["status"] != "requires_capture":
        raise unexpected_state(tx, intent, "capture")
    if tx.params.get("final_capture") is False:
        raise Unsupported("the parameter final_capture")
    charge = tx.linked(intent["latest_charge"])
    charges.capture(tx, charge, tx.params.get("amount_to_capture"), "amount_to_capture")
    assign(intent, pick(tx.params, "application_fee_amount metadata"))
    _succeed(tx, intent, charge)
    return intent


@route("POST /v1/payment_intents/{intent}/cancel")
def cancel(tx: Transaction, intent: Obj) -> Obj:
    if intent["status"] in ("succeeded", "canceled"):
        raise unexpected_state(tx, intent, "cancel")
    if intent["status"] == "processing":
        raise Unsupported("cancelling a bank debit")
    if intent["status"] == "requires_capture" and tx.version < refunds.RELEASES_SILENTLY:
        refunds.release(tx, tx.linked(intent["latest_charge"]))
    elif intent["status"] == "requires_capture":
        tx.linked(intent["latest_charge"])["_released"] = intent["amount"]
    intent |= {
        "status": "canceled",
        "amount_capturable": 0,
        "canceled_at": tx.now,
        "cancellation_reason": tx.params.get("cancellation_reason"),
        "next_action": None,
    }
    emit(tx, "payment_intent.canceled", intent)
    return intent
