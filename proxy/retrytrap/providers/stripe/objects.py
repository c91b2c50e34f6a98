"""Stripe's objects: which operation makes each, and which ids name one thing."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from retrytrap.formats.json import dig, id_of, integer
from retrytrap.providers.answers import FINGERPRINT

Object = dict[str, Any]


class Shape(NamedTuple):
    operation: str
    collection: str  # the path that lists such objects. `*` is the target
    targets: tuple[str, ...] = ()  # fields that name the target, and filter the list by it


SHAPES = {
    "refund": Shape("refund", "/v1/refunds", ("charge", "payment_intent")),
    "charge": Shape("payment", "/v1/charges", ("customer",)),
    "payment_intent": Shape("payment", "/v1/payment_intents", ("customer",)),
    "transfer": Shape("transfer", "/v1/transfers", ("destination",)),
    "transfer_reversal": Shape("reversal", "/v1/transfers/*/reversals", ("transfer",)),
    "fee_refund": Shape("fee_refund", "/v1/application_fees/*/refunds", ("fee",)),
    "payout": Shape("payout", "/v1/payouts"),
    "topup": Shape("topup", "/v1/topups"),
    "credit_note": Shape("credit_note", "/v1/credit_notes", ("invoice",)),
    "invoice": Shape("invoice", "/v1/invoices", ("customer",)),
    "invoiceitem": Shape("invoice_item", "/v1/invoiceitems", ("customer",)),
    "subscription": Shape("subscription", "/v1/subscriptions", ("customer",)),
    "subscription_item": Shape("subscription_item", "/v1/subscription_items", ("subscription",)),
    "subscription_schedule": Shape("subscription_schedule", "/v1/subscription_schedules", ("customer",)),
    "customer_balance_transaction": Shape(
        "customer_balance_transaction", "/v1/customers/*/balance_transactions", ("customer",)
    ),
    "billing.credit_grant": Shape("credit_grant", "/v1/billing/credit_grants", ("customer",)),
    "customer": Shape("customer", "/v1/customers", ("email",)),
    "product": Shape("product", "/v1/products"),
    "price": Shape("price", "/v1/prices"),
    "checkout.session": Shape("checkout_session", "/v1/checkout/sessions"),
}

_UNDONE = frozenset(("failed", "canceled", "void", "incomplete_expired"))
_PAID = frozenset(("succeeded", "processing", "requires_capture"))
# The fields that hold other objects that matter to an audit. Walking every field would cost five times as much.
HOLDERS = frozenset(
    """data error object latest_charge charge charges payment_intent refund refunds reversals payments
    payment invoice latest_invoice payment_method source""".split()  # noqa: SIM905
)


def objects_in(
    document: Any, fields: frozenset[str] | None = None, *, oldest_first: bool = False
) -> Iterator[Object]:
    """Every object in a document, each before those that it holds. If `fields` is given, only those are entered.

    `oldest_first` reverses each list, since Stripe lists the newest first.
    """
    pending = [document]
    while pending:
        value = pending.pop()
        if type(value) is list:
            pending += value if oldest_first else reversed(value)
        elif type(value) is dict:
            if type(value.get("object")) is str:
                yield value
            names = reversed(value) if fields is None else fields & value.keys()
            pending += [held for name in names if type(held := value[name]) in (dict, list)]


def stands(found: Object) -> bool:
    """Whether the object's effect is in force: it has not failed or been undone, and is not still to come."""
    status = found.get("status")
    if type(status) is not str:
        return not found.get("deleted")
    match found.get("object"):
        case "payment_intent":
            return status in _PAID
        case "subscription" if status == "canceled":
            # Cancelling refunds nothing, so a subscription is undone only if it ended within its trial.
            return (integer(found.get("trial_end")) or 0) <= (integer(found.get("ended_at")) or 0)
        case "charge" if found.get("captured") is False and found.get("refunded"):
            return False  # a hold that was released
    return status not in _UNDONE


def cost_of(lines: Any) -> int:
    """The total of subscription or invoice items, as far as their prices show it."""
    total = 0
    for line in lines if type(lines) is list else ():
        unit = integer(dig(line, "price.unit_amount") or dig(line, "price_data.unit_amount")) or 0
        quantity = integer(dig(line, "quantity"))
        total += unit * (1 if quantity is None else quantity)
    return total


def is_held(found: Object) -> bool:
    return found.get("status") == "requires_capture" or found.get("captured") is False


def guarded_step_of(found: Object) -> str:
    """The operation, of those that move money once, which the object shows to have happened."""
    match found.get("object"), found.get("status"):
        case "payment_intent" | "charge", "succeeded" if not is_held(found):
            return "capture"
        case "invoice", "paid":
            return "invoice_payment"
        case "quote", "accepted":
            return "quote_acceptance"
        case "subscription", "active":
            return "resume"
        case "subscription", "canceled":
            return "final_invoice"
    return "payout_reversal" if found.get("reversed_by") else ""


def balance_name(customer: str | None, balance: int | None) -> str:
    """Stands in for the id of a write that sets a balance, which makes no object."""
    return f"the balance of {customer} at {balance}"


def owner_of(found: Object) -> str | None:
    """A customer belongs to a person, who may have several records. We know the person by their email address."""
    match found["object"]:
        case "charge" | "payment_intent" | "invoice" | "subscription":
            return id_of(found.get("customer"))
        case "transfer":
            return id_of(found.get("destination"))
        case "application_fee":
            return id_of(found.get("account"))
        case "customer" if email := id_of(found.get("email")):
            return f"person {email.lower()}"
    return None


def identity(found: Object) -> str:
    """The object's id, except that a charge goes by its PaymentIntent's, since the two are one payment."""
    return (found.get("object") == "charge" and id_of(found.get("payment_intent"))) or id_of(found) or ""


def card_of(found: Object) -> str:
    """A name that every token for one card shares."""
    holder = found.get("payment_method_details") or found
    fingerprint = (
        dig(holder, "card.fingerprint") or found.get("fingerprint") or dig(found, "source.fingerprint")
    )
    return f"{FINGERPRINT}{fingerprint}" if fingerprint else ""


def synonyms(found: Object) -> Iterator[list[str]]:
    """Lists of ids that name one payment, or one card."""
    get = found.get
    match get("object"):
        case "refund":
            payment = [get("charge"), get("payment_intent")]
        case "charge":
            payment = [get("invoice"), get("id"), get("payment_intent")]
            yield _ids([get("payment_method"), get("source"), card_of(found)])
        case "payment_intent":
            payment = [get("invoice"), get("latest_charge"), get("id")]
        case "invoice":
            payment = [get("id"), get("charge"), get("payment_intent")]
        case "invoice_payment":
            payment = [get("invoice"), dig(found, "payment.charge"), dig(found, "payment.payment_intent")]
        case "token" | "payment_method" | "card" | "source":
            yield _ids([get("id"), card_of(found)])
            return
        case _:
            return
    yield _ids(payment)


def _ids(values: list[Any]) -> list[str]:
    return [name for value in values if value and (name := id_of(value))]


def intents_by_charge(objects: Iterable[Object]) -> dict[str, str]:
    """Maps each charge to its PaymentIntent, since the two are names for one payment."""
    intents = {}
    for found in objects:
        charge = id_of(
            found if found["object"] == "charge" else found.get("latest_charge", found.get("charge"))
        )
        intent = id_of(found if found["object"] == "payment_intent" else found.get("payment_intent"))
        if charge and intent:
            intents[charge] = intent
    return intents


def first_id(fields: Object, names: Iterable[str]) -> str | None:
    """The id in the first of these fields that holds one. A name is dotted if its field is nested."""
    return next(filter(None, (id_of(dig(fields, name)) for name in names)), None)


def is_true(value: Any) -> bool:
    return str(value).lower() in ("true", "1")


def rows(value: Any) -> list[Object]:
    """The members of a list parameter, which a form may have numbered."""
    members = list(value.values()) if isinstance(value, dict) else value
    return [row for row in members if isinstance(row, dict)] if isinstance(members, list) else []
