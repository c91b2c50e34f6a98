"""Customers, their saved sources and their credit balance."""

import re

from retrytrap.twin.amounts import checked_currency
from retrytrap.twin.failures import ApiError, Invalid
from retrytrap.twin.kinds import SUBLISTS
from retrytrap.twin.listing import page_of
from retrytrap.twin.render import emit, sublist
from retrytrap.twin.resources import methods
from retrytrap.twin.routing import RESOLVERS, route
from retrytrap.twin.world import Obj, Transaction, assign, no_such, omit, refuse_unmodelled, remove, token

_UNMODELLED = "coupon promotion_code plan test_clock"


@route("POST /v1/customers")
def create(call: Transaction) -> Obj:
    customer = call.new("customer", balance=0, delinquent=False, preferred_locales=[], tax_exempt="none")
    customer["invoice_prefix"] = token(customer["id"], 8).upper()
    customer["next_invoice_sequence"] = 1
    customer["invoice_settings"] = dict.fromkeys(("custom_fields", "default_payment_method", "footer"))
    _apply(call, customer)
    for tax_id in call.params.get("tax_id_data") or ():
        call.new("tax_id", tax_id, customer=customer["id"])
    emit(call, "customer.created", customer)
    return customer


@route("POST /v1/customers/{customer}")
def update(call: Transaction, customer: Obj) -> Obj:
    if "_deleted" in customer:
        raise no_such("customer", customer["id"])
    _apply(call, customer)
    emit(call, "customer.updated", customer)
    return customer


def _apply(call: Transaction, customer: Obj) -> None:
    params = call.params
    refuse_unmodelled(params, _UNMODELLED)
    if params.get("email") and not re.fullmatch(r"\s*[^@\s]+@[^@\s]+\s*", params["email"]):
        raise Invalid(f"Invalid email address: {params['email']}", code="email_invalid", param="email")
    assign(customer, omit(params, "tax cash_balance"))
    settings = customer["invoice_settings"] or {}
    if id := params.get("payment_method"):
        method = methods.method_for(call, id)
        methods.save(call, method, customer)
        if settings.get("default_payment_method") == id:
            settings["default_payment_method"] = method["id"]
    if id := settings.get("default_payment_method"):
        param = "invoice_settings[default_payment_method]"
        if methods.method_for(call, id, param)["customer"] != customer["id"]:
            message = f"The customer does not have a payment method with the ID {id}. Attach it first."
            raise ApiError(message, code="resource_missing", param=param)
    if id := params.get("default_source"):
        saved_source(call, customer, id, "default_source")
    if given := params.get("source") or params.get("card"):
        if customer["default_source"]:
            remove(call.linked(customer["default_source"]))
        customer["default_source"] = None
        _add_source(call, customer, methods.source_from(call, given, "source"))


@route("DELETE /v1/customers/{customer}")
def delete(call: Transaction, customer: Obj) -> Obj:
    if "_deleted" in customer:
        raise no_such("customer", customer["id"])
    for subscription in list(call.select("subscription", _subscriber=customer["id"])):
        subscription |= {
            "status": "canceled",
            "canceled_at": call.now,
            "ended_at": call.now,
            "_subscriber": None,
        }
        emit(call, "customer.subscription.deleted", subscription)
    emit(call, "customer.deleted", customer)
    return remove(customer)


def _add_source(call: Transaction, customer: Obj, source: Obj) -> Obj:
    methods.save(call, source, customer)
    customer["default_source"] = customer["default_source"] or source["id"]
    return source


def saved_source(call: Transaction, customer: Obj, id: str, param: str | None = None) -> Obj:
    source = call.find("card", id) or call.find("bank_account", id)
    if not source or source["customer"] != customer["id"]:
        status = 400 if param else 404
        raise Invalid(f"No such source: '{id}'", code="resource_missing", param=param or "id", status=status)
    return source


@route("POST /v1/customers/{customer}/sources")
def add_source(call: Transaction, customer: Obj) -> Obj:
    source = methods.source_from(call, call.params.get("card") or call.need("source"), "source")
    assign(source, {"metadata": call.params.get("metadata") or {}})
    return _add_source(call, customer, source)


@route("GET /v1/customers/{customer}/sources")
def list_sources(call: Transaction, customer: Obj) -> Obj:
    sources = sublist(call, customer, SUBLISTS["customer"]["sources"])
    return page_of(call, (s for s in sources if call.params.get("object") in (None, s["object"])))


@route("GET /v1/customers/{customer}/sources/{id}")
def get_source(call: Transaction, customer: Obj, id: str) -> Obj:
    return saved_source(call, customer, id)


@route("POST /v1/customers/{customer}/sources/{id}")
def update_source(call: Transaction, customer: Obj, id: str) -> Obj:
    source = saved_source(call, customer, id)
    assign(
        source,
        {k: int(v) if k.startswith("exp_") and str(v).isdecimal() else v for k, v in call.params.items()},
    )
    emit(call, "customer.source.updated", source)
    return source


@route("DELETE /v1/customers/{customer}/sources/{id}")
def delete_source(call: Transaction, customer: Obj, id: str) -> Obj:
    source = remove(saved_source(call, customer, id))
    if customer["default_source"] == id:
        left = sublist(call, customer, SUBLISTS["customer"]["sources"])
        customer["default_source"] = left[0]["id"] if left else None
    emit(call, "customer.source.deleted", source)
    return source


@route("POST /v1/customers/{customer}/balance_transactions")
def adjust_balance(call: Transaction, customer: Obj) -> Obj:
    currency = checked_currency(call.params["currency"])
    entry = move_balance(call, customer, call.params["amount"], currency, "adjustment")
    assign(entry, omit(call.params, "currency"))
    return entry


def move_balance(
    call: Transaction, customer: Obj, amount: int, currency: str, kind: str, **links: str
) -> Obj:
    """A negative balance is a credit, which the next invoice uses up."""
    customer["balance"] += amount
    customer["currency"] = customer["currency"] or currency
    fields = {"amount": amount, "currency": currency, "ending_balance": customer["balance"], "type": kind}
    return call.new("customer_balance_transaction", fields | links, customer=customer["id"])


def _resolve(call: Transaction, id: str) -> Obj:
    """A deleted customer can still be read, as a stub."""
    is_read = call.method == "GET" and call.path.endswith(id)
    return call.find("customer", id, deleted=is_read) or call.get("customer", id)


RESOLVERS["customer"] = _resolve
