"""Checkout sessions and payment links. No customer ever opens their pages, so they are never paid."""

from retrytrap.twin.errors import ApiError, Invalid, exclusive, missing
from retrytrap.twin.render import emit, snapshot
from retrytrap.twin.resources import catalog, invoices
from retrytrap.twin.routing import route
from retrytrap.twin.world import DAY, Obj, Transaction, assign, omit, pick, refuse_unmodelled


@route("POST /v1/checkout/sessions")
def create(tx: Transaction) -> Obj:
    params, mode = tx.params, tx.params.get("mode") or "payment"
    refuse_unmodelled(params, "discounts shipping_options")
    if tx.given("customer") and params.get("customer_email"):
        raise exclusive("customer", "customer_email")
    if mode != "setup" and not params.get("line_items"):
        raise missing("line_items")
    session = tx.new(
        "checkout.session",
        {"expires_at": tx.now + DAY, "payment_method_types": ["card"], "ui_mode": "hosted"}
        | omit(params, "line_items"),
        mode=mode,
        payment_status="no_payment_required" if mode == "setup" else "unpaid",
        status="open",
    )
    items = _add_items(tx, session)
    if items and any(item["price"]["recurring"] for item in items) != (mode == "subscription"):
        raise Invalid("Recurring prices need `subscription` mode, and that mode needs at least one.")
    if items:
        on_trial = pick(params.get("subscription_data") or {}, "trial_period_days trial_end")
        total = sum(item["amount_total"] for item in items if not (on_trial and item["price"]["recurring"]))
        session |= {"amount_subtotal": total, "amount_total": total}
    if session["ui_mode"].startswith("hosted"):
        session["url"] = f"https://checkout.stripe.com/c/pay/{session['id']}"
    else:
        session["client_secret"] = f"{session['id']}_secret_{tx.new_id('', 24)}"
    return session


def _add_items(tx: Transaction, owner: Obj) -> list[Obj]:
    items = []
    for index, given in enumerate(tx.params.get("line_items") or ()):
        refuse_unmodelled(given, invoices.CHANGES_THE_TOTAL)
        price, quantity = catalog.price_for(tx, given, f"line_items[{index}]"), given.get("quantity") or 1
        amount, owner["currency"] = catalog.cost(price, quantity), price["currency"]
        fields = {
            "amount_subtotal": amount,
            "amount_total": amount,
            "currency": price["currency"],
            "quantity": quantity,
        }
        name = tx.linked(price["product"])["name"]
        items.append(tx.new("item", fields, description=name, price=snapshot(price), _owner=owner["id"]))
    return items


@route("POST /v1/checkout/sessions/{session}")
def update(tx: Transaction, session: Obj) -> Obj:
    refuse_unmodelled(tx.params, "line_items shipping_options")
    assign(session, tx.params)
    return session


@route("POST /v1/checkout/sessions/{session}/expire")
def expire(tx: Transaction, session: Obj) -> Obj:
    if session["status"] != "open":
        raise ApiError("Only Checkout Sessions with a status of `open` can be expired.")
    session |= {"status": "expired", "url": None}
    emit(tx, "checkout.session.expired", session)
    return session


@route("POST /v1/payment_links")
def create_link(tx: Transaction) -> Obj:
    link = tx.new("payment_link", omit(tx.params, "line_items"))
    link["url"] = f"https://buy.stripe.com/test_{link['id'][-14:]}"
    _add_items(tx, link)
    emit(tx, "payment_link.created", link)
    return link
