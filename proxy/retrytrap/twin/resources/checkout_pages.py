"""The customer's side of Checkout. Stripe's page calls these two routes, and so does `stripe trigger`."""

from retrytrap.formats.forms import Params
from retrytrap.formats.json import dig
from retrytrap.twin import ways_to_pay
from retrytrap.twin.errors import ApiError
from retrytrap.twin.events import emit, on
from retrytrap.twin.params import omit, pick, refuse_unmodelled
from retrytrap.twin.render import sublist
from retrytrap.twin.resources import (
    customers,
    discounts,
    intents,
    invoice_lines,
    invoices,
    payment_methods,
    subscriptions,
)
from retrytrap.twin.resources.checkout import SESSION
from retrytrap.twin.routing import route, take_clock_of
from retrytrap.twin.world import Obj, Transaction

_EMAIL = "customer@example.com"


@route("GET /v1/payment_pages/{session}")
def open_page(tx: Transaction, id: str) -> Obj:
    return tx.get(SESSION, id)


@route("POST /v1/payment_pages/{session}/confirm")
def confirm(tx: Transaction, id: str) -> Obj:
    """Pays the session. A decline leaves the session open, for another try."""
    session = tx.get(SESSION, id)
    take_clock_of(tx, {"customer": session["customer"]})
    if session["status"] != "open":
        raise ApiError(f"This Checkout Session is {session['status']}, and can no longer be paid.")
    if tx.params.get("expected_amount") not in (None, session["amount_total"]):
        raise ApiError("The expected amount is not the session's total.", code="checkout_amount_mismatch")
    refuse_unmodelled(session["_given"], "automatic_tax")
    method = _method(tx, session)
    customer = _customer(tx, session, method)
    terms = {"payment_method": method["id"], "customer": customer and customer["id"]}
    try:
        if session["mode"] == "setup":
            intent = intents.open_setup(tx, (session["_given"].get("setup_intent_data") or {}) | terms)
            session["setup_intent"] = intents.attempt_setup(tx, intent)["id"]
        elif customer and session["mode"] == "subscription":
            _subscribe(tx, session, customer, method)
        else:
            _pay(tx, session, customer, terms)
    except ApiError as failure:
        failure.commits = False
        raise
    session |= {"status": "complete", "url": None}
    return emit(tx, f"{SESSION}.completed", session)


def _method(tx: Transaction, session: Obj) -> Obj:
    """The way to pay that was entered. On the page, the customer passes 3D Secure and proves a bank account."""
    method = payment_methods.method_for(tx, tx.params.get("payment_method") or "pm_card_visa")
    payment_methods.check_usable(method, session["customer"])
    kind = ways_to_pay.type_of(method)
    if pick(session["_given"], "payment_method_types allowed_payment_method_types") and (
        kind not in session["payment_method_types"]
    ):
        raise ApiError(f"This Checkout Session does not take {kind}.", param="payment_method")
    method |= {"_is_verified": True, "_authenticated": True}
    tx.is_on_page = True
    return method


def _customer(tx: Transaction, session: Obj, method: Obj) -> Obj | None:
    given, typed = session["_given"], ways_to_pay.billing_details_of(method)
    email = dig(session, "customer_details.email") or typed.get("email") or _EMAIL
    details = pick(typed, "address name phone") | {"email": email}
    session["customer_details"] = {"address": {}, "tax_exempt": "none", "tax_ids": []} | details
    saves = dig(given, "payment_intent_data.setup_future_usage") or dig(session, "invoice_creation.enabled")
    if not session["customer"] and (saves or session["customer_creation"] == "always"):
        session["customer"] = customers.new_customer(tx, details)["id"]
    return tx.get("customer", session["customer"], "customer") if session["customer"] else None


def _lines(tx: Transaction, session: Obj, *, recurring: bool) -> list[Params]:
    items = sublist(tx, session, "line_items")
    return [
        {"price": item["price"]["id"], "quantity": item["quantity"], "tax_rates": item["_tax_rates"]}
        for item in items
        if bool(item["price"]["recurring"]) == recurring
    ]


def _subscribe(tx: Transaction, session: Obj, customer: Obj, method: Obj) -> None:
    payment_methods.save(tx, method, customer)
    terms = (session["_given"].get("subscription_data") or {}) | pick(session["_given"], "discounts")
    terms |= {"default_payment_method": method["id"], "items": _lines(tx, session, recurring=True)}
    terms["add_invoice_items"] = _lines(tx, session, recurring=False)
    subscription = subscriptions.subscribe(tx, customer, terms, "error_if_incomplete")
    invoice = tx.linked(subscription["latest_invoice"])
    session |= {"subscription": subscription["id"], "invoice": invoice["id"]}
    _follow(session, tx.follow(invoice["payment_intent"]), "paid")


def _pay(tx: Transaction, session: Obj, customer: Obj | None, terms: Params) -> None:
    given, intent = session["_given"], None
    if customer and dig(session, "invoice_creation.enabled"):
        invoice = _invoice(tx, session, customer)
        session["invoice"], intent = invoice["id"], tx.follow(invoice["payment_intent"])
    else:
        for each in given.get("discounts") or ():
            discounts.redeem(tx, session, each, session["customer"])
        if session["amount_total"]:
            money = {"amount": session["amount_total"], "currency": session["currency"]}
            intent = intents.open_payment(tx, (given.get("payment_intent_data") or {}) | money | terms)
    if intent:
        intent |= pick(given.get("payment_intent_data") or {}, "metadata setup_future_usage") | terms
        session["payment_intent"] = intent["id"]
        if failure := intents.attempt_payment(tx, intent, off_session=False):
            raise failure
    _follow(session, intent, "no_payment_required")


def _invoice(tx: Transaction, session: Obj, customer: Obj) -> Obj:
    refuse_unmodelled(session["_given"], "shipping_options")
    terms = omit(session["invoice_creation"].get("invoice_data") or {}, "rendering_options")
    terms |= pick(session["_given"], "discounts") | {
        "billing_reason": "manual",
        "currency": session["currency"],
    }
    invoice = invoices.draft(tx, customer, terms, [], None)
    for line in _lines(tx, session, recurring=False):
        invoice_lines.new_item(tx, customer, line, "line_items", invoice)
    return invoices.finalize(tx, invoices.publish(tx, invoice))


def _follow(session: Obj, intent: Obj | None, if_free: str) -> None:
    """A bank debit, or a payment that is only authorised, leaves a complete session unpaid."""
    if intent and intent["status"] == "processing":
        intent["_session"] = session["id"]
    elif not intent or intent["status"] == "succeeded":
        session["payment_status"] = "paid" if intent else if_free


@on("payment_intent.succeeded", "payment_intent.payment_failed")
def _on_debit_settled(tx: Transaction, intent: Obj) -> None:
    if session := tx.follow(intent.pop("_session", None)):
        is_paid = intent["status"] == "succeeded"
        session["payment_status"] = "paid" if is_paid else "unpaid"
        emit(tx, f"{SESSION}.async_payment_{'succeeded' if is_paid else 'failed'}", session)
