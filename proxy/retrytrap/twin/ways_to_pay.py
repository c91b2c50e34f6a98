"""What holds for every way to pay: a PaymentMethod, or an older card, source or bank account.

A card in any form has its `_number`, and a bank account has its number or IBAN as `_bank`.
"""

from retrytrap.twin import banks, cards
from retrytrap.twin.params import pick
from retrytrap.twin.shapes import blank
from retrytrap.twin.world import Obj


def type_of(method: Obj) -> str:
    return "card" if "_number" in method else banks.kind_of(method["_bank"])


def billing_details_of(method: Obj) -> Obj:
    if details := method.get("billing_details") or method.get("owner"):
        return dict(details)
    address = {name: method.get(f"address_{name}") for name in ("city", "country", "line1", "line2", "state")}
    address["postal_code"] = method.get("address_zip")
    return {"address": address, "name": method.get("name") or method.get("account_holder_name")}


def checks_of(method: Obj) -> Obj:
    """How the issuer finds each of the card's details, of those that were given."""
    address, card = billing_details_of(method).get("address") or {}, cards.card_of(method["_number"])
    given = {
        "address_line1_check": address.get("line1"),
        "address_postal_code_check": address.get("postal_code"),
        "cvc_check": method["_cvc"],
    }
    return {name: cards.check_result(card, name) if value else None for name, value in given.items()}


def facts_of(method: Obj) -> Obj:
    return pick(method.get("card") or method, "country exp_month exp_year fingerprint funding last4")


def card_details(number: str, facts: Obj) -> Obj:
    """A PaymentMethod's `card`."""
    brand = cards.brand_of(number)[0]
    usage = {"networks": {"available": [brand]}, "three_d_secure_usage": {"supported": True}}
    return facts | {"brand": brand, "display_brand": brand} | usage


def as_payment_method(method: Obj) -> Obj:
    """The PaymentMethods API shows the older kinds too, under their own ids."""
    if method["object"] == "payment_method":
        return method
    kind = type_of(method)
    details = method.get(kind) or method
    if kind == "card":
        details = card_details(method["_number"], facts_of(method)) | {"checks": checks_of(method)}
    own = {
        "created": method.get("_added_at", [0])[0],
        "billing_details": billing_details_of(method),
        "object": "payment_method",
        "type": kind,
        kind: details,
    }
    return blank("payment_method") | pick(method, "id customer metadata _account") | own
