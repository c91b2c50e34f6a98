"""PaymentIntents, which lead to a charge, and SetupIntents, which save a way to pay without charging it.

Both go through the same states, and share the choice of a way to pay and the checks that need the customer.
"""

from retrytrap.formats.forms import Params
from retrytrap.formats.json import dig
from retrytrap.model.errors import Unsupported
from retrytrap.twin import cards, ways_to_pay
from retrytrap.twin.amounts import check_chargeable, checked_currency
from retrytrap.twin.cards import Decline
from retrytrap.twin.errors import ApiError, Invalid, exclusive
from retrytrap.twin.events import emit, on
from retrytrap.twin.params import omit, pick, refuse_unmodelled
from retrytrap.twin.periods import DAY
from retrytrap.twin.render import render
from retrytrap.twin.resources import charges, payment_methods, refunds, tokens
from retrytrap.twin.routing import route
from retrytrap.twin.shapes import snapshot
from retrytrap.twin.world import Obj, Transaction, assign, scrambled

_FIXED_ONCE_CONFIRMED = "amount currency payment_method capture_method application_fee_amount"
_UNCONFIRMED = ("requires_payment_method", "requires_confirmation", "requires_action")


@route("POST /v1/payment_intents")
def create_payment(tx: Transaction) -> Obj:
    params = tx.params
    for name in ("off_session", "return_url"):
        if params.get(name) and not params.get("confirm"):
            raise Invalid(
                f"The parameter `{name}` cannot be passed unless `confirm` is set to true.", param=name
            )
    intent = open_payment(tx, params)
    return _confirm(tx, intent, params) if params.get("confirm") else intent


def open_payment(tx: Transaction, params: Params) -> Obj:
    intent = _new_intent(tx, "payment_intent", params)
    intent["managed_payments"] = {"enabled": False}
    intent["capture_method"] = intent["capture_method"] or "automatic"
    intent["confirmation_method"] = intent["confirmation_method"] or "automatic"
    _check_terms(tx, intent)
    take_method(tx, intent, params)
    return emit(tx, "payment_intent.created", intent)


def _check_terms(tx: Transaction, intent: Obj) -> None:
    intent["currency"] = checked_currency(intent["currency"] or "")
    check_chargeable(intent["amount"], intent["currency"])
    charges.check_connect(tx, intent)
    options = dig(intent, "payment_method_options.card") or {}
    refuse_unmodelled(options, "installments")
    for name in ("request_multicapture", "request_overcapture", "request_incremental_authorization"):
        if options.get(name) == "if_available":
            raise Unsupported(f"the parameter payment_method_options[card][{name}]")


@route("POST /v1/payment_intents/{intent}")
def update_payment(tx: Transaction, intent: Obj) -> Obj:
    if intent["status"] not in _UNCONFIRMED and (fixed := pick(tx.params, _FIXED_ONCE_CONFIRMED)):
        raise _unexpected_state(tx, intent, f"update the {min(fixed)} of", min(fixed))
    assign(intent, tx.params)
    _check_terms(tx, intent)
    if intent["status"] in _UNCONFIRMED:
        take_method(tx, intent, tx.params)
        if not intent["payment_method"]:
            intent["status"] = "requires_payment_method"
    return intent


@route("POST /v1/payment_intents/{intent}/confirm")
def confirm_payment(tx: Transaction, intent: Obj) -> Obj:
    if intent["status"] not in _UNCONFIRMED:
        blamed = intent["status"] == "canceled" and tx.params.get("payment_method")
        raise _unexpected_state(tx, intent, "confirm", "payment_method" if blamed else None)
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
    if failure := attempt_payment(tx, intent, off_session=unattended):
        raise failure
    return intent


def attempt_payment(tx: Transaction, intent: Obj, *, off_session: bool) -> ApiError | None:
    """Tries the intent's payment method. A decline is returned, since an invoice outlives one."""
    method = tx.linked(intent["payment_method"])
    payment_methods.check_usable(method, intent["customer"])
    decline = payment_methods.decline_of(method)
    if _must_authenticate(tx, intent, method, off_session=off_session):
        if not off_session or "_bank" in method or intent["invoice"]:
            _await_customer(tx, intent)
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
    manual = (
        dig(intent, "payment_method_options.card.capture_method") or intent["capture_method"]
    ) == "manual"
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
    error = _error_of(decline, tx.linked(charge["payment_method"])) | {"charge": charge["id"]}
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
def verify_payment(tx: Transaction, intent: Obj) -> Obj:
    _verify_microdeposits(tx, intent)
    return _confirm(tx, intent, {})


@route("POST /v1/payment_intents/{intent}/capture")
def capture_payment(tx: Transaction, intent: Obj) -> Obj:
    if intent["status"] != "requires_capture":
        raise _unexpected_state(tx, intent, "capture")
    if tx.params.get("final_capture") is False:
        raise Unsupported("the parameter final_capture")
    charge = tx.linked(intent["latest_charge"])
    charges.capture(tx, charge, tx.params.get("amount_to_capture"), "amount_to_capture")
    assign(intent, pick(tx.params, "application_fee_amount metadata"))
    _succeed(tx, intent, charge)
    return intent


@route("POST /v1/payment_intents/{intent}/cancel")
def cancel_payment(tx: Transaction, intent: Obj) -> Obj:
    if intent["status"] in ("succeeded", "canceled"):
        raise _unexpected_state(tx, intent, "cancel")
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
    return emit(tx, "payment_intent.canceled", intent)


@route("POST /v1/setup_intents")
def create_setup(tx: Transaction) -> Obj:
    intent = open_setup(tx, tx.params)
    return attempt_setup(tx, intent) if tx.params.get("confirm") else intent


def open_setup(tx: Transaction, params: Params) -> Obj:
    intent = _new_intent(tx, "setup_intent", params)
    intent["usage"] = intent["usage"] or "off_session"
    take_method(tx, intent, params)
    return emit(tx, "setup_intent.created", intent)


@route("POST /v1/setup_intents/{intent}")
def update_setup(tx: Transaction, intent: Obj) -> Obj:
    if intent["status"] not in _UNCONFIRMED and pick(tx.params, "customer payment_method"):
        raise _unexpected_state(tx, intent, "update")
    assign(intent, tx.params)
    take_method(tx, intent, tx.params)
    return intent


@route("POST /v1/setup_intents/{intent}/confirm")
def confirm_setup(tx: Transaction, intent: Obj) -> Obj:
    if intent["status"] not in _UNCONFIRMED:
        raise _unexpected_state(tx, intent, "confirm")
    assign(intent, omit(tx.params, "client_secret"))
    take_method(tx, intent, tx.params)
    return attempt_setup(tx, intent)


@route("POST /v1/setup_intents/{intent}/verify_microdeposits")
def verify_setup(tx: Transaction, intent: Obj) -> Obj:
    _verify_microdeposits(tx, intent)
    return attempt_setup(tx, intent)


def attempt_setup(tx: Transaction, intent: Obj) -> Obj:
    if not intent["payment_method"]:
        message = "You cannot confirm this SetupIntent because it's missing a payment method."
        raise ApiError(message, code="setup_intent_unexpected_state", setup_intent=render(tx, intent))
    method = tx.linked(intent["payment_method"])
    is_set_up = cards.card_of(method.get("_number", "")).authenticates == "on session"
    if not is_set_up and _must_authenticate(tx, intent, method, off_session=False):
        _await_customer(tx, intent)
        return intent
    if decline := payment_methods.decline_of(method, saving=True):
        error = _error_of(decline, method)
        intent |= {"status": "requires_payment_method", "payment_method": None, "last_setup_error": error}
        emit(tx, "setup_intent.setup_failed", intent)
        raise charges.declined(decline, setup_intent=render(tx, intent), payment_method=snapshot(method))
    if intent["customer"]:
        payment_methods.link(tx, method, intent["customer"])
    intent |= {"status": "succeeded", "last_setup_error": None, "next_action": None}
    intent["latest_attempt"] = tx.new_id("setatt")
    return emit(tx, "setup_intent.succeeded", intent)


@route("POST /v1/setup_intents/{intent}/cancel")
def cancel_setup(tx: Transaction, intent: Obj) -> Obj:
    if intent["status"] not in _UNCONFIRMED:
        raise _unexpected_state(tx, intent, "cancel")
    reason = tx.params.get("cancellation_reason")
    intent |= {"status": "canceled", "cancellation_reason": reason, "next_action": None}
    return emit(tx, "setup_intent.canceled", intent)


def _unexpected_state(tx: Transaction, intent: Obj, verb: str, param: str | None = None) -> ApiError:
    kind = intent["object"]
    name = kind.title().replace("_", "")
    message = f"You cannot {verb} this {name} because it has a status of {intent['status']}."
    shown: Obj = {kind: render(tx, intent)}
    return ApiError(message, code=f"{kind}_unexpected_state", param=param, **shown)


def _new_intent(tx: Transaction, kind: str, params: Params) -> Obj:
    automatic = params.get("automatic_payment_methods") or {}
    if params.get("payment_method_types") and automatic.get("enabled"):
        raise exclusive("automatic_payment_methods", "payment_method_types")
    intent = tx.new(kind, omit(params, "source"), status="requires_payment_method")
    intent["client_secret"] = f"{intent['id']}_secret_{scrambled(intent['id'], 25)}"
    if not intent["payment_method_types"] and (automatic.get("enabled") or not tx.before("2023-08-16")):
        intent["automatic_payment_methods"] = {"allow_redirects": "always", "enabled": True} | automatic
        intent["payment_method_configuration_details"] = {"id": payment_methods.CONFIGURATION}
        if not params.get("allowed_payment_method_types"):
            offer(intent, *payment_methods.ENABLED)
    return intent


def _take_types(tx: Transaction, intent: Obj, params: Params) -> None:
    """Unless the request limits them, the account takes cards, and any other way to pay that it is given."""
    if tx.params.get("payment_method_types") and "_intents" in tx.path and tx.version >= "2026-09-30":
        message = "`payment_method_types` is no longer supported. Use `allowed_payment_method_types`."
        raise Invalid(message, code="payment_method_types_no_longer_supported", param="payment_method_types")
    if types := params.get("payment_method_types") or params.get("allowed_payment_method_types"):
        intent |= {"payment_method_types": types, "_limits_types": True}
    offer(intent, *intent["payment_method_types"] or ["card"])


def offer(intent: Obj, *types: str) -> None:
    intent["payment_method_types"] = list(dict.fromkeys([*(intent["payment_method_types"] or ()), *types]))
    options = intent["payment_method_options"] or {}
    intent["payment_method_options"] = options | {kind: options.get(kind) or {} for kind in types}


def take_method(tx: Transaction, intent: Obj, params: Params) -> None:
    """Sets the customer and the way to pay, from whichever parameters name them."""
    refuse_unmodelled(params, "confirmation_token")
    _take_types(tx, intent, params)
    if params.get("customer"):
        tx.get("customer", params["customer"], "customer")
    if data := params.get("payment_method_data"):
        method = payment_methods.new_method(tx, data)
    elif str(params.get("source")).startswith("tok_"):
        method = tokens.source_from(tx, params["source"], "source")
    elif id := params.get("payment_method") or params.get("source"):
        method = payment_methods.method_for(tx, id)
    else:
        return
    payment_methods.check_usable(method, intent["customer"])
    kind = ways_to_pay.type_of(method)
    if intent.get("_limits_types") and kind not in intent["payment_method_types"]:
        message = f"The PaymentMethod provided ({kind}) is not allowed for this intent."
        raise ApiError(message, param="payment_method")
    offer(intent, kind)
    intent |= {"payment_method": method["id"], "status": "requires_confirmation", "next_action": None}


def _await_customer(tx: Transaction, intent: Obj) -> None:
    url = f"https://hooks.stripe.com/3d_secure_2/hosted?intent={intent['id']}"
    action: Obj = {
        "type": "use_stripe_sdk",
        "use_stripe_sdk": {"stripe_js": url, "type": "three_d_secure_redirect"},
    }
    if "_bank" in tx.linked(intent["payment_method"]):
        url = f"https://payments.stripe.com/microdeposit/{intent['id']}"
        deposit = {
            "arrival_date": tx.now + DAY,
            "hosted_verification_url": url,
            "microdeposit_type": "amounts",
        }
        action = {"type": "verify_with_microdeposits", "verify_with_microdeposits": deposit}
    elif return_url := tx.params.get("return_url"):
        action = {"type": "redirect_to_url", "redirect_to_url": {"return_url": return_url, "url": url}}
    intent |= {"status": "requires_action", "next_action": action}
    emit(tx, f"{intent['object']}.requires_action", intent)


def _must_authenticate(tx: Transaction, intent: Obj, method: Obj, *, off_session: bool) -> bool:
    """A bank account is proved by microdeposits, once. A card may ask for 3D Secure, which a page can give."""
    if "_bank" in method:
        return not method.get("_is_verified")
    if tx.is_on_page:
        return False
    match cards.card_of(method["_number"]).authenticates:
        case "unless saved":
            return not (off_session and method.get("_authenticated"))
        case "on session":
            return not off_session
        case "if asked":
            return dig(intent, "payment_method_options.card.request_three_d_secure") in ("any", "challenge")
        case rule:
            return rule == "always"


def _verify_microdeposits(tx: Transaction, intent: Obj) -> None:
    if dig(intent, "next_action.type") != "verify_with_microdeposits":
        raise _unexpected_state(tx, intent, "verify")
    payment_methods.verify(tx, tx.linked(intent["payment_method"]))


def _error_of(decline: Decline, method: Obj) -> Obj:
    return pick(decline._asdict(), "code decline_code message param") | {
        "payment_method": snapshot(method),
        "type": "card_error",
    }
