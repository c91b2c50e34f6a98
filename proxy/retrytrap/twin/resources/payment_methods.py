"""Ways to pay: PaymentMethods, and the older tokens, cards and bank accounts."""

from datetime import UTC, datetime

from retrytrap.formats.forms import Params
from retrytrap.model.errors import Unsupported
from retrytrap.twin import cards
from retrytrap.twin.cards import Decline
from retrytrap.twin.errors import ApiError, Invalid, missing
from retrytrap.twin.listing import list_of
from retrytrap.twin.render import emit, snapshot
from retrytrap.twin.routing import RESOLVERS, route
from retrytrap.twin.world import ADDRESS, Obj, Transaction, assign, no_such, pick, token

_SPENT = (
    "The provided PaymentMethod was previously used with a PaymentIntent without Customer attachment, "
    "or was detached from a Customer. It may not be used again."
)


def _facts(tx: Transaction, number: str, given: Params, country: str = "") -> Obj:
    """What both shapes of a card say of it."""
    today = datetime.fromtimestamp(tx.now, UTC)
    month, year = _whole(given, "exp_month", today.month), _whole(given, "exp_year", today.year + 1)
    year += 2000 * (0 <= year < 100)
    if not today.year <= year <= today.year + 50:
        raise _bad_card("expiration year", "invalid_expiry_year", "exp_year")
    if not 1 <= month <= 12 or (year, month) < (today.year, today.month):
        raise _bad_card("expiration month", "invalid_expiry_month", "exp_month")
    cvc = str(given.get("cvc") or "")
    if cvc and not (cvc.isdigit() and len(cvc) in (3, 4)):
        raise _bad_card("security code", "invalid_cvc", "cvc")
    card = cards.card_of(number)
    return {
        "country": country or card.country,
        "exp_month": month,
        "exp_year": year,
        "fingerprint": token(number + country, 16),
        "funding": card.funding,
        "last4": number[-4:],
    }


def _whole(given: Params, name: str, default: int) -> int:
    text = str(default if given.get(name) is None else given[name])
    return int(text) if text.isascii() and text.isdigit() and len(text) < 6 else -1


def _bad_card(what: str, code: str, param: str) -> ApiError:
    return ApiError(f"Your card's {what} is invalid.", code=code, param=param, status=402)


def _typed_number(given: Params) -> str:
    for name in ("number", "exp_month", "exp_year"):
        if given.get(name) is None:
            raise missing(f"card[{name}]")
    return cards.checked_number(str(given["number"]))


def new_card(tx: Transaction, given: Params, named: tuple[str, str] | None = None) -> Obj:
    number, country = named or (_typed_number(given), "")
    own = {
        name: value for name, value in given.items() if name.startswith(("address_", "name", "meta", "curr"))
    }
    facts = _facts(tx, number, given, country)
    return tx.new(
        "card",
        own,
        **facts,
        brand=cards.brand_of(number)[1],
        _number=number,
        _cvc=bool(named or given.get("cvc")),
    )


def new_bank_account(tx: Transaction, given: Params, param: str) -> Obj:
    number = str(given.get("account_number") or "")
    if not number:
        raise missing(f"{param}[account_number]")
    if given.get("country") == "US" and not number.startswith("000"):
        message = "You must use a test bank account number in test mode. Try 000123456789."
        raise ApiError(message, code="account_number_invalid", param=f"{param}[account_number]")
    return tx.new(
        "bank_account",
        given,
        bank_name="STRIPE TEST BANK",
        currency=str(given.get("currency") or "usd").lower(),
        fingerprint=token(number, 16),
        last4=number[-4:],
        status="new",
    )


def source_from(tx: Transaction, given: str | Params, param: str) -> Obj:
    """The card or bank account that a token, or a hash of its details, stands for. A token works once."""
    if isinstance(given, dict):
        return new_bank_account(tx, given, param) if "account_number" in given else new_card(tx, given)
    if named := cards.named(given, "tok_"):
        return new_card(tx, {}, named)
    if given.startswith("btok_") and not tx.follow(given):
        return new_bank_account(tx, {"account_number": "000123456789", "country": "US"}, param)
    found = tx.follow(given)
    if not found or found["object"] != "token" or "_source" not in found:
        raise no_such("token", given, param)
    if found["used"]:
        raise ApiError(f"You cannot use a Stripe token more than once: {given}.", code="token_already_used")
    found["used"] = True
    return tx.linked(found["_source"])


@route("POST /v1/tokens")
def create_token(tx: Transaction) -> Obj:
    params = tx.params
    if params.get("customer"):
        raise Unsupported("tokens that share a customer with a connected account")
    if isinstance(params.get("card"), dict):
        return _token_of(tx, new_card(tx, params["card"]))
    if params.get("bank_account"):
        return _token_of(tx, new_bank_account(tx, params["bank_account"], "bank_account"))
    if kinds := pick(params, "account person pii cvc_update"):
        return tx.new("token", type=min(kinds))
    raise Invalid("You must supply either a card, customer, PII data, or bank account to create a token.")


def _token_of(tx: Transaction, source: Obj) -> Obj:
    kind = source["object"]
    id = tx.new_id("btok") if kind == "bank_account" else None
    return tx.new("token", id=id, type=kind, _source=source["id"], **{kind: snapshot(source)})


def _resolve_token(tx: Transaction, id: str) -> Obj:
    named = cards.named(id, "tok_")
    return _token_of(tx, new_card(tx, {}, named)) if named else tx.get("token", id)


def _card_method(tx: Transaction, number: str, facts: Obj, given: Params, cvc: bool) -> Obj:
    brand = cards.brand_of(number)[0]
    checks = {"address_line1_check": None, "address_postal_code_check": None, "cvc_check": None}
    card = facts | {
        "brand": brand,
        "checks": checks | {"cvc_check": "unchecked" if cvc else None},
        "display_brand": brand,
        "networks": {"available": [brand], "preferred": None},
        "three_d_secure_usage": {"supported": True},
        "wallet": None,
    }
    method = tx.new("payment_method", card=card, type="card", _number=number, _cvc=cvc)
    method["billing_details"] |= {"address": dict(ADDRESS)}
    assign(method, pick(given, "allow_redisplay billing_details metadata"))
    return method


@route("POST /v1/payment_methods")
def create_method(tx: Transaction) -> Obj:
    if shared := tx.params.get("payment_method"):
        original = tx.follow(shared) or method_for(tx, shared)
        if "_number" not in original:
            raise no_such("payment_method", shared, "payment_method")
        return _card_method(tx, original["_number"], facts_of(original), original, original["_cvc"])
    tx.need("type")
    return new_method(tx, tx.params)


def new_method(tx: Transaction, given: Params) -> Obj:
    if given.get("type") != "card":
        raise Unsupported(f"payment methods of type {given.get('type')}")
    card = given.get("card") or {}
    if card.get("token"):
        source = source_from(tx, card["token"], "card[token]")
        if "_number" not in source:
            raise Invalid("This token is not a card's.", param="card[token]")
        return _card_method(tx, source["_number"], facts_of(source), given, source["_cvc"])
    number = _typed_number(card)
    return _card_method(tx, number, _facts(tx, number, card), given, bool(card.get("cvc")))


def facts_of(method: Obj) -> Obj:
    return pick(method.get("card", method), "country exp_month exp_year fingerprint funding last4")


def method_for(tx: Transaction, id: str, param: str | None = "payment_method") -> Obj:
    """A PaymentMethod, a saved card, or a new PaymentMethod for a test value such as pm_card_visa."""
    if found := tx.find("payment_method", id) or tx.find("card", id):
        return found
    if named := cards.named(id, "pm_card_"):
        return _card_method(tx, named[0], _facts(tx, named[0], {}, named[1]), {}, cvc=True)
    if id.startswith(("pm_card_", "pm_usBank", "pm_sepa", "src_", "ba_")):
        raise Unsupported(f"the payment method {id[:60]}")
    raise no_such("payment_method", id, param)


def check_usable(method: Obj, customer: str | None) -> None:
    owner = method["customer"]
    if method.get("_spent") and not owner:
        raise ApiError(_SPENT)
    if owner and owner != customer:
        message = (
            f"The PaymentMethod {method['id']} belongs to the Customer {owner}. Pass that as `customer`."
        )
        raise ApiError(message, param="payment_method")


def decline_of(method: Obj, *, saving: bool = False) -> Decline | None:
    """How the issuer answers a charge, or a check before the card is saved."""
    card = cards.card_of(method["_number"])
    address = (method.get("billing_details") or {}).get("address") or {}
    if card.fails_check == "cvc" and method["_cvc"]:
        return cards.WRONG_CVC
    if card.fails_check == "zip" and (address.get("postal_code") or method.get("address_zip")):
        return cards.WRONG_ZIP
    return None if saving and card.saveable else card.decline


def save(tx: Transaction, method: Obj, customer: Obj) -> None:
    """Attaches a card or a PaymentMethod to a customer, if the issuer agrees."""
    if method["customer"] not in (None, customer["id"]):
        raise ApiError("The payment method you provided has already been attached to a customer.")
    check_usable(method, customer["id"])
    if "_number" in method and (decline := decline_of(method, saving=True)):
        raise ApiError(
            decline.message,
            code=decline.code,
            decline_code=decline.decline_code,
            param=decline.param or "",
            status=402,
        )
    link(tx, method, customer["id"])


def link(tx: Transaction, method: Obj, customer: str) -> None:
    if not method["customer"]:
        method["customer"] = customer
        is_method = method["object"] == "payment_method"
        emit(tx, "payment_method.attached" if is_method else "customer.source.created", method)


@route("POST /v1/payment_methods/{payment_method}/attach")
def attach(tx: Transaction, method: Obj) -> Obj:
    save(tx, method, tx.get("customer", tx.need("customer"), "customer"))
    return method


@route("POST /v1/payment_methods/{payment_method}/detach")
def detach(tx: Transaction, method: Obj) -> Obj:
    if not method["customer"]:
        raise ApiError("The payment method you provided is not attached to a customer.")
    settings = tx.linked(method["customer"])["invoice_settings"]
    if settings["default_payment_method"] == method["id"]:
        settings["default_payment_method"] = None
    method |= {"customer": None, "_spent": True}
    emit(tx, "payment_method.detached", method)
    return method


@route("POST /v1/payment_methods/{payment_method}")
def update_method(tx: Transaction, method: Obj) -> Obj:
    if not method["customer"]:
        raise ApiError("You must save this PaymentMethod to a customer before you can update it.")
    assign(method, tx.params)
    emit(tx, "payment_method.updated", method)
    return method


@route("GET /v1/payment_methods")
def list_methods(tx: Transaction) -> Obj:
    return list_of(tx, "payment_method")


@route("GET /v1/customers/{customer}/payment_methods")
def list_saved(tx: Transaction, customer: Obj) -> Obj:
    return list_of(tx, "payment_method", customer=customer["id"])


@route("GET /v1/customers/{customer}/payment_methods/{payment_method}")
def get_saved(tx: Transaction, customer: Obj, id: str) -> Obj:
    method = tx.get("payment_method", id)
    if method["customer"] != customer["id"]:
        raise no_such("payment_method", id)
    return method


RESOLVERS["token"] = _resolve_token
RESOLVERS["payment_method"] = lambda tx, id: method_for(tx, id, None)
