"""SetupIntents: saving a card without charging it."""

from retrytrap.twin import cards
from retrytrap.twin.failures import ApiError
from retrytrap.twin.render import emit, render, snapshot
from retrytrap.twin.resources import charges, intents, methods
from retrytrap.twin.routing import route
from retrytrap.twin.world import Obj, Transaction, assign, omit, pick


@route("POST /v1/setup_intents")
def create(call: Transaction) -> Obj:
    intent = intents.new_intent(call, "setup_intent", call.params)
    intent["usage"] = intent["usage"] or "off_session"
    intents.take_method(call, intent, call.params)
    emit(call, "setup_intent.created", intent)
    return _confirm(call, intent) if call.params.get("confirm") else intent


@route("POST /v1/setup_intents/{intent}")
def update(call: Transaction, intent: Obj) -> Obj:
    if intent["status"] not in intents.UNCONFIRMED and pick(call.params, "customer payment_method"):
        raise intents.unexpected_state(call, intent, "update")
    assign(intent, call.params)
    intents.take_method(call, intent, call.params)
    return intent


@route("POST /v1/setup_intents/{intent}/confirm")
def confirm(call: Transaction, intent: Obj) -> Obj:
    if intent["status"] not in intents.UNCONFIRMED:
        raise intents.unexpected_state(call, intent, "confirm")
    assign(intent, omit(call.params, "client_secret"))
    intents.take_method(call, intent, call.params)
    return _confirm(call, intent)


def _confirm(call: Transaction, intent: Obj) -> Obj:
    if not intent["payment_method"]:
        message = "You cannot confirm this SetupIntent because it's missing a payment method."
        raise ApiError(message, code="setup_intent_unexpected_state", setup_intent=render(call, intent))
    method = call.linked(intent["payment_method"])
    if cards.card_of(method["_number"]).authenticates not in ("", "on session") and intents.must_authenticate(
        intent, method, off_session=False
    ):
        intents.await_customer(call, intent)
        return intent
    if decline := methods.decline_of(method, saving=True):
        error = intents.error_of(decline, method)
        intent |= {"status": "requires_payment_method", "payment_method": None, "last_setup_error": error}
        emit(call, "setup_intent.setup_failed", intent)
        raise charges.declined(decline, setup_intent=render(call, intent), payment_method=snapshot(method))
    if intent["customer"]:
        methods.link(call, method, intent["customer"])
    intent |= {"status": "succeeded", "last_setup_error": None, "latest_attempt": call.new_id("setatt")}
    emit(call, "setup_intent.succeeded", intent)
    return intent


@route("POST /v1/setup_intents/{intent}/cancel")
def cancel(call: Transaction, intent: Obj) -> Obj:
    if intent["status"] not in intents.UNCONFIRMED:
        raise intents.unexpected_state(call, intent, "cancel")
    reason = call.params.get("cancellation_reason")
    intent |= {"status": "canceled", "cancellation_reason": reason, "next_action": None}
    emit(call, "setup_intent.canceled", intent)
    return intent
