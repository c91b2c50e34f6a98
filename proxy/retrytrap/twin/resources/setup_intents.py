"""SetupIntents: saving a way to pay without charging it."""

from retrytrap.formats.forms import Params
from retrytrap.twin import cards
from retrytrap.twin.errors import ApiError
from retrytrap.twin.events import emit
from retrytrap.twin.params import omit, pick
from retrytrap.twin.render import render
from retrytrap.twin.resources import charges, intents, payment_methods
from retrytrap.twin.routing import route
from retrytrap.twin.shapes import snapshot
from retrytrap.twin.world import Obj, Transaction, assign


@route("POST /v1/setup_intents")
def create(tx: Transaction) -> Obj:
    intent = open_intent(tx, tx.params)
    return attempt(tx, intent) if tx.params.get("confirm") else intent


def open_intent(tx: Transaction, params: Params) -> Obj:
    intent = intents.new_intent(tx, "setup_intent", params)
    intent["usage"] = intent["usage"] or "off_session"
    intents.take_method(tx, intent, params)
    emit(tx, "setup_intent.created", intent)
    return intent


@route("POST /v1/setup_intents/{intent}")
def update(tx: Transaction, intent: Obj) -> Obj:
    if intent["status"] not in intents.UNCONFIRMED and pick(tx.params, "customer payment_method"):
        raise intents.unexpected_state(tx, intent, "update")
    assign(intent, tx.params)
    intents.take_method(tx, intent, tx.params)
    return intent


@route("POST /v1/setup_intents/{intent}/confirm")
def confirm(tx: Transaction, intent: Obj) -> Obj:
    if intent["status"] not in intents.UNCONFIRMED:
        raise intents.unexpected_state(tx, intent, "confirm")
    assign(intent, omit(tx.params, "client_secret"))
    intents.take_method(tx, intent, tx.params)
    return attempt(tx, intent)


@route("POST /v1/setup_intents/{intent}/verify_microdeposits")
def verify(tx: Transaction, intent: Obj) -> Obj:
    intents.verify_microdeposits(tx, intent)
    return attempt(tx, intent)


def attempt(tx: Transaction, intent: Obj) -> Obj:
    if not intent["payment_method"]:
        message = "You cannot confirm this SetupIntent because it's missing a payment method."
        raise ApiError(message, code="setup_intent_unexpected_state", setup_intent=render(tx, intent))
    method = tx.linked(intent["payment_method"])
    is_set_up = cards.card_of(method.get("_number", "")).authenticates == "on session"
    if not is_set_up and intents.must_authenticate(tx, intent, method, off_session=False):
        intents.await_customer(tx, intent)
        return intent
    if decline := payment_methods.decline_of(method, saving=True):
        error = intents.error_of(decline, method)
        intent |= {"status": "requires_payment_method", "payment_method": None, "last_setup_error": error}
        emit(tx, "setup_intent.setup_failed", intent)
        raise charges.declined(decline, setup_intent=render(tx, intent), payment_method=snapshot(method))
    if intent["customer"]:
        payment_methods.link(tx, method, intent["customer"])
    intent |= {"status": "succeeded", "last_setup_error": None, "next_action": None}
    intent["latest_attempt"] = tx.new_id("setatt")
    emit(tx, "setup_intent.succeeded", intent)
    return intent


@route("POST /v1/setup_intents/{intent}/cancel")
def cancel(tx: Transaction, intent: Obj) -> Obj:
    if intent["status"] not in intents.UNCONFIRMED:
        raise intents.unexpected_state(tx, intent, "cancel")
    reason = tx.params.get("cancellation_reason")
    intent |= {"status": "canceled", "cancellation_reason": reason, "next_action": None}
    emit(tx, "setup_intent.canceled", intent)
    return intent
