"""What PaymentIntents and SetupIntents share: their way to pay, and the checks that need the customer."""

from retrytrap.formats.forms import Params
from retrytrap.twin import cards, ways_to_pay
from retrytrap.twin.cards import Decline
from retrytrap.twin.errors import ApiError, Invalid, exclusive
from retrytrap.twin.events import emit
from retrytrap.twin.ids import scrambled
from retrytrap.twin.params import omit, pick, refuse_unmodelled
from retrytrap.twin.periods import DAY
from retrytrap.twin.render import render
from retrytrap.twin.resources import payment_methods, tokens
from retrytrap.twin.shapes import snapshot
from retrytrap.twin.world import Obj, Transaction

UNCONFIRMED = ("requires_payment_method", "requires_confirmation", "requires_action")


def unexpected_state(tx: Transaction, intent: Obj, verb: str, param: str | None = None) -> ApiError:
    kind = intent["object"]
    name = kind.title().replace("_", "")
    message = f"You cannot {verb} this {name} because it has a status of {intent['status']}."
    shown: Obj = {kind: render(tx, intent)}
    return ApiError(message, code=f"{kind}_unexpected_state", param=param, **shown)


def new_intent(tx: Transaction, kind: str, params: Params) -> Obj:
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


def await_customer(tx: Transaction, intent: Obj) -> None:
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


def must_authenticate(tx: Transaction, intent: Obj, method: Obj, *, off_session: bool) -> bool:
    """A bank account is proved by microdeposits, once. A card may ask for 3D Secure, which a page can give."""
    if "_bank" in method:
        return not method.get("_is_verified")
    if tx.is_on_page:
        return False
    options = (intent["payment_method_options"] or {}).get("card") or {}
    match cards.card_of(method["_number"]).authenticates:
        case "unless saved":
            return not (off_session and method.get("_authenticated"))
        case "on session":
            return not off_session
        case "if asked":
            return options.get("request_three_d_secure") in ("any", "challenge")
        case rule:
            return rule == "always"


def verify_microdeposits(tx: Transaction, intent: Obj) -> None:
    if (intent["next_action"] or {}).get("type") != "verify_with_microdeposits":
        raise unexpected_state(tx, intent, "verify")
    payment_methods.verify(tx, tx.linked(intent["payment_method"]))


def error_of(decline: Decline, method: Obj) -> Obj:
    return pick(decline._asdict(), "code decline_code message param") | {
        "payment_method": snapshot(method),
        "type": "card_error",
    }
