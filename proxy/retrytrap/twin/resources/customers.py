"""Customers, their saved sources and their credit balance."""

import re

from retrytrap.formats.forms import Params
from retrytrap.model.errors import Unsupported
from retrytrap.twin.amounts import checked_currency
from retrytrap.twin.errors import ApiError, Invalid, not_found
from retrytrap.twin.events import emit, emitting
from retrytrap.twin.listing import page_of
from retrytrap.twin.params import omit, refuse_unmodelled
from retrytrap.twin.render import sublist
from retrytrap.twin.resources import discounts, payment_methods, tokens
from retrytrap.twin.routing import RESOLVERS, route
from retrytrap.twin.world import Obj, Transaction, assign, remove, scrambled


@route("POST /v1/customers")
def create(tx: Transaction) -> Obj:
    if clock := tx.given("test_helpers.test_clock", "test_clock"):
        tx.test_clock = clock["id"]
    return new_customer(tx, tx.params)


def new_customer(tx: Transaction, params: Params) -> Obj:
    if (other := tx.follow(params.get("id"))) and other["object"] != "customer":
        raise Unsupported("a customer with the id of another kind of object")
    customer = tx.new("customer", id=params.get("id"), delinquent=False, tax_exempt="none")
    customer |= {"invoice_prefix": scrambled(customer["id"], 8).upper(), "next_invoice_sequence": 1}
    with emitting(tx, "customer.created", customer):
        _apply(tx, customer, params)
        for tax_id in params.get("tax_id_data") or ():
            tx.new("tax_id", tax_id, customer=customer["id"])
    return customer


@route("POST /v1/customers/{customer}")
def update(tx: Transaction, customer: Obj) -> Obj:
    _apply(tx, customer, tx.params)
    return emit(tx, "customer.updated", customer)


def _apply(tx: Transaction, customer: Obj, params: Params) -> None:
    refuse_unmodelled(params, "plan")
    if params.get("email") and not re.fullmatch(r"\s*[^@\s]+@[^@\s]+\s*", params["email"]):
        raise Invalid(f"Invalid email address: {params['email']}", code="email_invalid", param="email")
    assign(customer, omit(params, "tax cash_balance"))
    customer["balance"] = customer["balance"] or 0
    discounts.take(tx, customer, params, customer["id"])
    settings = customer["invoice_settings"] or {}
    if id := params.get("payment_method"):
        method = payment_methods.method_for(tx, id)
        payment_methods.save(tx, method, customer)
        if settings.get("default_payment_method") == id:
            settings["default_payment_method"] = method["id"]
    if id := settings.get("default_payment_method"):
        payment_methods.check_attached(tx, id, customer["id"], "invoice_settings[default_payment_method]")
    if id := params.get("default_source"):
        saved_source(tx, customer, id, "default_source")
    if given := params.get("source") or params.get("card"):
        if customer["default_source"]:
            remove(tx.linked(customer["default_source"]))
        customer["default_source"] = None
        _add_source(tx, customer, tokens.source_from(tx, given, "source"))


@route("DELETE /v1/customers/{customer}")
def delete(tx: Transaction, customer: Obj) -> Obj:
    emit(tx, "customer.deleted", customer)
    return remove(customer)


def _add_source(tx: Transaction, customer: Obj, source: Obj) -> Obj:
    payment_methods.save(tx, source, customer)
    customer["default_source"] = customer["default_source"] or source["id"]
    return source


def saved_source(tx: Transaction, customer: Obj, id: str, param: str | None = None) -> Obj:
    source = tx.find("card", id) or tx.find("bank_account", id) or tx.find("source", id)
    if not source or source["customer"] != customer["id"]:
        raise not_found("source", id, param)
    return source


def _sources(method: str, rest: str = "") -> list[str]:
    """The oldest SDKs have a path for each kind of source."""
    return [
        f"{method} /v1/customers/{{customer}}/{name}{rest}" for name in ("sources", "cards", "bank_accounts")
    ]


@route(*_sources("POST"))
def add_source(tx: Transaction, customer: Obj) -> Obj:
    given = tx.params.get("card") or tx.params.get("bank_account") or tx.need("source")
    source = tokens.source_from(tx, given, "source")
    assign(source, {"metadata": tx.params.get("metadata") or {}})
    return _add_source(tx, customer, source)


@route(*_sources("GET"))
def list_sources(tx: Transaction, customer: Obj) -> Obj:
    sources = sublist(tx, customer, "sources")
    kind = tx.params.get("object") or tx.path.rpartition("/")[2].removesuffix("s").removesuffix("source")
    return page_of(tx, (source for source in sources if kind in ("", source["object"])))


@route(*_sources("GET", "/{id}"))
def get_source(tx: Transaction, customer: Obj, id: str) -> Obj:
    return saved_source(tx, customer, id)


@route(*_sources("POST", "/{id}"))
def update_source(tx: Transaction, customer: Obj, id: str) -> Obj:
    source = saved_source(tx, customer, id)
    assign(
        source,
        {k: int(v) if k.startswith("exp_") and str(v).isdecimal() else v for k, v in tx.params.items()},
    )
    return emit(tx, "customer.source.updated", source)


@route(*_sources("DELETE", "/{id}"))
def delete_source(tx: Transaction, customer: Obj, id: str) -> Obj:
    source = saved_source(tx, customer, id)
    if source["object"] == "source":
        source |= {"customer": None, "status": "consumed", "_spent": True}
    else:
        remove(source)
    if customer["default_source"] == id:
        left = sublist(tx, customer, "sources")
        customer["default_source"] = left[0]["id"] if left else None
    return emit(tx, "customer.source.deleted", source)


@route(
    "POST /v1/customers/{customer}/sources/{id}/verify",
    "POST /v1/customers/{customer}/bank_accounts/{id}/verify",
)
def verify_source(tx: Transaction, customer: Obj, id: str) -> Obj:
    account = saved_source(tx, customer, id)
    if account["object"] != "bank_account" or account["status"] == "verified":
        raise ApiError("Only a bank account can be verified, and only once.")
    payment_methods.verify(tx, account)
    account["status"] = "verified"
    return emit(tx, "customer.source.updated", account)


@route("POST /v1/customers/{customer}/balance_transactions")
def adjust_balance(tx: Transaction, customer: Obj) -> Obj:
    currency = checked_currency(tx.params["currency"])
    entry = move_balance(tx, customer, tx.params["amount"], currency, "adjustment")
    assign(entry, omit(tx.params, "currency"))
    return entry


def move_balance(tx: Transaction, customer: Obj, amount: int, currency: str, kind: str, **links: str) -> Obj:
    """A negative balance is a credit, which the next invoice uses up."""
    customer["balance"] += amount
    customer["currency"] = customer["currency"] or currency
    fields = {"amount": amount, "currency": currency, "ending_balance": customer["balance"], "type": kind}
    return tx.new("customer_balance_transaction", fields | links, customer=customer["id"])


def _resolve(tx: Transaction, id: str) -> Obj:
    """A deleted customer can still be read, as a stub."""
    is_read = tx.method == "GET" and tx.path.endswith(id)
    return tx.find("customer", id, deleted=is_read) or tx.get("customer", id)


RESOLVERS["customer"] = _resolve
