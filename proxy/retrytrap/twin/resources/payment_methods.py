"""PaymentMethods: making them, and saving them for a customer."""

from retrytrap.formats.forms import Params
from retrytrap.model.errors import Unsupported
from retrytrap.twin import banks, cards
from retrytrap.twin.cards import Decline
from retrytrap.twin.errors import ApiError, Invalid, missing
from retrytrap.twin.events import emit
from retrytrap.twin.listing import list_of, matches, page_of
from retrytrap.twin.params import pick
from retrytrap.twin.resources.tokens import card_facts, sepa_facts, source_from, typed_number
from retrytrap.twin.routing import RESOLVERS, route
from retrytrap.twin.shapes import blank, has_field
from retrytrap.twin.ways_to_pay import as_payment_method, card_details, checks_of, facts_of
from retrytrap.twin.world import Obj, Transaction, assign, no_such, scrambled

CONFIGURATION = "pmc_1RetrytrapTwin0000000000"
ENABLED = ("card", "link")  # the types that the account offers by default
_KINDS = ("payment_method", "card", "source", "bank_account")
_SPENT = (
    "The provided PaymentMethod was previously used with a PaymentIntent without Customer attachment, "
    "or was detached from a Customer. It may not be used again."
)


def _new(tx: Transaction, kind: str, details: Obj, given: Params, **own: object) -> Obj:
    fields = {"allow_redisplay": "unspecified"} | pick(given, "allow_redisplay billing_details metadata")
    method = tx.new("payment_method", fields, type=kind, **{kind: details})
    method |= own
    return method


def _card_method(tx: Transaction, number: str, facts: Obj, given: Params, cvc: bool) -> Obj:
    method = _new(tx, "card", card_details(number, facts), given, _number=number, _cvc=cvc)
    method["card"]["checks"] = {name: result and "unchecked" for name, result in checks_of(method).items()}
    return method


def _bank_method(tx: Transaction, number: str, given: Params, *, verified: bool) -> Obj:
    if (kind := banks.kind_of(number)) == banks.SEPA:
        return _new(tx, kind, sepa_facts(number), given, _bank=number, _is_verified=True)
    details = {
        "account_holder_type": "individual",
        "account_type": "checking",
        "bank_name": "STRIPE TEST BANK",
        "fingerprint": scrambled(number, 16),
        "last4": number[-4:],
        "networks": {"preferred": "ach", "supported": ["ach"]},
        "routing_number": banks.ROUTING_NUMBER,
    }
    details |= pick(given.get(kind) or {}, "account_holder_type account_type routing_number")
    return _new(tx, kind, details, given, _bank=number, _is_verified=verified)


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
    if (kind := given.get("type")) in banks.CURRENCIES:
        details, name = given.get(kind) or {}, "iban" if kind == banks.SEPA else "account_number"
        if details.get("financial_connections_account"):
            raise Unsupported("Financial Connections")
        if not (number := details.get(name)):
            raise missing(f"{kind}[{name}]")
        number = banks.checked_iban(number) if name == "iban" else banks.checked_number(number, name)
        return _bank_method(tx, number, given, verified=tx.seeded_ids is not None)
    if kind != "card":
        if not has_field("payment_method", str(kind)) or kind in blank("payment_method"):
            raise Unsupported(f"payment methods of type {kind}")
        return _new(tx, str(kind), given.get(str(kind)) or {}, given)  # it can be made and read, and no more
    card = given.get("card") or {}
    if card.get("token"):
        source = source_from(tx, card["token"], "card[token]")
        if "_number" not in source:
            raise Invalid("This token is not a card's.", param="card[token]")
        return _card_method(tx, source["_number"], facts_of(source), given, source["_cvc"])
    number = typed_number(card)
    return _card_method(tx, number, card_facts(tx, number, card), given, bool(card.get("cvc")))


def note_checks(method: Obj) -> None:
    """Fills in the results of a card's checks, which are unknown until it is saved or charged."""
    if method["object"] == "card":
        checks = checks_of(method)
        method |= {"address_zip_check": checks.pop("address_postal_code_check"), **checks}
    elif method["object"] == "payment_method" and "_number" in method:
        method["card"]["checks"] = checks_of(method)


def method_for(tx: Transaction, id: str, param: str | None = "payment_method") -> Obj:
    """Any way to pay, or a new PaymentMethod for a test value such as pm_card_visa."""
    for kind in _KINDS:
        if found := tx.find(kind, id):
            return found
    if card := cards.predefined(id, "pm_card_"):
        return _card_method(tx, card[0], card_facts(tx, card[0], {}, card[1]), {}, cvc=True)
    if number := banks.predefined(id):
        return _bank_method(tx, number, {}, verified=True)
    if id.startswith(("pm_card_", "pm_usBank", "pm_sepa", "pm_bacs", "pm_auBecs", "pm_acss", "pm_link")):
        raise Unsupported(f"the payment method {id[:60]}")
    raise no_such("payment_method", id, param)


def check_usable(method: Obj, customer: str | None) -> None:
    if "_number" not in method and "_bank" not in method:
        raise Unsupported(f"the use of a payment method of type {method['type']}")
    owner = method["customer"]
    if method.get("_spent") and not owner:
        raise ApiError(_SPENT)
    if owner and owner != customer:
        message = (
            f"The PaymentMethod {method['id']} belongs to the Customer {owner}. Pass that as `customer`."
        )
        raise ApiError(message, param="payment_method")


def check_attached(tx: Transaction, id: str, customer: str, param: str) -> None:
    if method_for(tx, id, param)["customer"] != customer:
        message = f"The customer does not have a payment method with the ID {id}. Attach it first."
        raise ApiError(message, code="resource_missing", param=param)


def decline_of(method: Obj, *, saving: bool = False) -> Decline | None:
    """How the issuer answers a charge, or a check before the card is saved."""
    if "_number" not in method:
        return None  # a bank answers only days later
    card, checks = cards.card_of(method["_number"]), checks_of(method)
    if checks["cvc_check"] == "fail":
        return cards.WRONG_CVC
    if checks["address_postal_code_check"] == "fail":
        return cards.WRONG_ZIP
    return None if saving and card.saveable else card.decline


def save(tx: Transaction, method: Obj, customer: Obj) -> None:
    """Attaches a card or a PaymentMethod to a customer, if the issuer agrees."""
    if method["customer"] not in (None, customer["id"]):
        raise ApiError("The payment method you provided has already been attached to a customer.")
    check_usable(method, customer["id"])
    if decline := decline_of(method, saving=True):
        raise ApiError(
            decline.message,
            code=decline.code,
            decline_code=decline.decline_code,
            param=decline.param or "",
            status=402,
        )
    link(tx, method, customer["id"])


def verify(tx: Transaction, account: Obj) -> None:
    """Verifies a bank account, if the request has the amounts or the code of Stripe's test microdeposits."""
    amounts = sorted(map(str, tx.params.get("amounts") or ()))
    if amounts != ["32", "45"] and tx.params.get("descriptor_code") != "SM11AA":
        code = "payment_method_microdeposit_verification_amounts_mismatch"
        raise ApiError("The amounts or the code do not match the microdeposits.", code=code)
    account["_is_verified"] = True


def link(tx: Transaction, method: Obj, customer: str) -> None:
    if not method["customer"]:
        method["customer"] = customer
        note_checks(method)
        is_method = method["object"] == "payment_method"
        emit(tx, "payment_method.attached" if is_method else "customer.source.created", method)


@route("POST /v1/payment_methods/{payment_method}/attach")
def attach(tx: Transaction, method: Obj) -> Obj:
    save(tx, method, tx.required("customer"))
    return as_payment_method(method)


@route("GET /v1/payment_methods/{payment_method}")
def get_method(tx: Transaction, method: Obj) -> Obj:
    return as_payment_method(method)


@route("POST /v1/payment_methods/{payment_method}/detach")
def detach(tx: Transaction, method: Obj) -> Obj:
    if not method["customer"]:
        raise ApiError("The payment method you provided is not attached to a customer.")
    customer = tx.linked(method["customer"])
    settings = customer["invoice_settings"] or {}
    if settings.get("default_payment_method") == method["id"]:
        settings["default_payment_method"] = None
    if customer["default_source"] == method["id"]:
        customer["default_source"] = None
    method |= {"customer": None, "_spent": True}
    shown = as_payment_method(method)
    return emit(tx, "payment_method.detached", shown)


@route("POST /v1/payment_methods/{payment_method}")
def update_method(tx: Transaction, method: Obj) -> Obj:
    if not method["customer"]:
        raise ApiError("You must save this PaymentMethod to a customer before you can update it.")
    if method["object"] != "payment_method":
        raise Unsupported("updating an older kind of source as a PaymentMethod")
    assign(method, tx.params)
    return emit(tx, "payment_method.updated", method)


@route("GET /v1/payment_methods", "GET /v1/customers/{customer}/payment_methods")
def list_methods(tx: Transaction, customer: Obj | None = None) -> Obj:
    if not (customer := customer or tx.given("customer")):
        return list_of(tx, "payment_method")
    saved = (method for kind in _KINDS for method in tx.select(kind, customer=customer["id"]))
    wanted = pick(tx.params, "allow_redisplay type")
    return page_of(tx, (method for method in map(as_payment_method, saved) if matches(method, wanted)))


@route("GET /v1/customers/{customer}/payment_methods/{payment_method}")
def get_saved(tx: Transaction, customer: Obj, id: str) -> Obj:
    method = method_for(tx, id, None)
    if method["customer"] != customer["id"]:
        raise no_such("payment_method", id)
    return as_payment_method(method)


RESOLVERS["payment_method"] = lambda tx, id: method_for(tx, id, None)
