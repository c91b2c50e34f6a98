"""Checkout sessions and payment links, as the merchant makes them."""

from collections.abc import Iterator

from retrytrap.formats.forms import Params
from retrytrap.model.errors import Unsupported
from retrytrap.twin.errors import ApiError, Invalid, exclusive, missing
from retrytrap.twin.events import emit
from retrytrap.twin.params import omit, pick, present, refuse_unmodelled
from retrytrap.twin.periods import DAY
from retrytrap.twin.resources import catalog, discounts, intents, payment_methods, totals
from retrytrap.twin.routing import route
from retrytrap.twin.shapes import snapshot
from retrytrap.twin.timers import Timer, timers_of
from retrytrap.twin.world import Obj, Transaction, assign

SESSION = "checkout.session"


@route("POST /v1/checkout/sessions")
def create(tx: Transaction) -> Obj:
    return open_session(tx, present(tx.params))


def open_session(tx: Transaction, given: Params) -> Obj:
    """Creates a session. Its `_given` field keeps the parameters for the payment that is to come."""
    mode, customer = given.get("mode") or "payment", tx.given("customer")
    if customer and given.get("customer_email"):
        raise exclusive("customer", "customer_email")
    if mode != "setup" and not given.get("line_items"):
        raise missing("line_items")
    session = tx.new(
        SESSION,
        {"expires_at": tx.now + DAY, "ui_mode": "hosted"} | omit(given, "line_items shipping_options"),
        mode=mode,
        payment_status="no_payment_required" if mode == "setup" else "unpaid",
        status="open",
        _given=omit(given, "line_items"),
        _test_clock=None,
    )
    _describe(session, given, customer)
    if mode != "setup":
        _add_up(tx, session, _add_items(tx, session, given), given)
    if session["ui_mode"].startswith("hosted"):
        session["url"] = f"https://checkout.stripe.com/c/pay/{session['id']}"
    else:
        session["client_secret"] = f"{session['id']}_secret_{tx.new_id('', 24)}"
    return session


def _describe(session: Obj, given: Params, customer: Obj | None) -> None:
    mode = session["mode"]
    types = given.get("payment_method_types") or given.get("allowed_payment_method_types")
    intents.offer(session, *types or payment_methods.ENABLED)
    if not types:
        session["payment_method_configuration_details"] = {"id": payment_methods.CONFIGURATION}
    if not customer:
        asked = session["customer_creation"] or "if_required"
        session["customer_creation"] = "always" if mode == "subscription" else asked
    if email := (customer or {}).get("email") or session["customer_email"]:
        session["customer_details"] = {"email": email, "tax_exempt": "none"}
    if mode == "payment":
        session["invoice_creation"] = session["invoice_creation"] or {"enabled": False}
    if mode != "setup":
        for name in ("adaptive_pricing", "saved_payment_method_options"):
            session[name] = session[name] or {}
    default = "if_required" if mode == "payment" else "always"
    session["payment_method_collection"] = session["payment_method_collection"] or default


def _add_items(tx: Transaction, owner: Obj, given: Params) -> list[Obj]:
    items: list[Obj] = []
    for index, asked in enumerate(given.get("line_items") or ()):
        refuse_unmodelled(asked, "dynamic_tax_rates")
        price, quantity = catalog.price_for(tx, asked, f"line_items[{index}]"), asked.get("quantity") or 1
        if (given.get("currency") or price["currency"]).lower() != price["currency"]:
            raise Unsupported("a price's other currencies")
        if items and items[0]["currency"] != price["currency"]:
            raise Invalid("All prices must have the same currency.", param="line_items")
        amount = 0 if catalog.is_metered(price) else catalog.cost(price, quantity)
        owner["currency"] = price["currency"]
        item = tx.new(
            "item",
            pick(asked, "adjustable_quantity metadata"),
            amount_subtotal=amount,
            amount_total=amount,
            currency=price["currency"],
            description=catalog.product_name(tx, price),
            price=snapshot(price),
            quantity=None if catalog.is_metered(price) else quantity,
            _owner=owner["id"],
            _tax_rates=asked.get("tax_rates") or [],
        )
        items.append(item)
    return items


def _add_up(tx: Transaction, session: Obj, items: list[Obj], given: Params) -> None:
    if any(item["price"]["recurring"] for item in items) != (session["mode"] == "subscription"):
        raise Invalid("Recurring prices need `subscription` mode, and that mode needs at least one.")
    terms = catalog.with_tax_rates(tx, given.get("subscription_data") or {})
    on_trial = pick(terms, "trial_period_days trial_end")
    lines: list[Obj] = [
        pick(item, "currency price")
        | catalog.with_tax_rates(tx, {"tax_rates": item["_tax_rates"]})
        | {"amount": 0 if on_trial and item["price"]["recurring"] else item["amount_subtotal"]}
        | {"discountable": True, "discounts": []}
        for item in items
    ]
    offered = [
        discounts.offer(tx, session, each, session["customer"]) for each in given.get("discounts") or ()
    ]
    totals.apply_discounts(tx, lines, [discount["id"] for discount in offered])
    totals.apply_tax(lines, terms.get("default_tax_rates") or [], tax_exempt=None)
    for item, line in zip(items, lines, strict=True):
        item |= {
            "amount_discount": line["amount"] - totals.net(line),
            "amount_subtotal": line["amount"],
            "amount_tax": sum(tax["amount"] for tax in line["tax_amounts"]),
            "amount_total": totals.total_of([line]),
        }
    sums = {name: sum(item[name] for item in items) for name in ("amount_discount", "amount_tax")}
    shipping = _shipping(tx, session, given.get("shipping_options") or [])
    session |= {
        "amount_subtotal": sum(line["amount"] for line in lines),
        "amount_total": totals.total_of(lines) + shipping,
        "total_details": sums | {"amount_shipping": shipping},
    }


def _shipping(tx: Transaction, session: Obj, options: list[Params]) -> int:
    """Lists the shipping options on the session, and returns the cost of the first, which the customer takes."""
    for option in options:
        if data := option.get("shipping_rate_data"):
            rate = tx.new("shipping_rate", data, active=False, _unlisted=True)
        else:
            rate = tx.get("shipping_rate", option.get("shipping_rate") or "", "shipping_options")
        amount = (rate["fixed_amount"] or {}).get("amount", 0)
        session["shipping_options"].append({"shipping_amount": amount, "shipping_rate": rate["id"]})
    if not options:
        return 0
    amount, rate_id = session["shipping_options"][0].values()
    session["shipping_cost"] = {"amount_subtotal": amount, "amount_total": amount, "shipping_rate": rate_id}
    return int(amount)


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
    return emit(tx, f"{SESSION}.expired", session)


@timers_of(SESSION)
def _timers(tx: Transaction, session: Obj) -> Iterator[Timer]:
    if session["status"] == "open":
        yield session["expires_at"], expire


@route("POST /v1/payment_links")
def create_link(tx: Transaction) -> Obj:
    defaults = {
        "after_completion": {"type": "hosted_confirmation", "hosted_confirmation": {}},
        "billing_address_collection": "auto",
        "customer_creation": "if_required",
        "payment_method_collection": "always",
        "submit_type": "auto",
    }
    link = tx.new("payment_link", omit(tx.params, "line_items shipping_options"), _given=present(tx.params))
    link |= {name: default for name, default in defaults.items() if name not in link["_given"]}
    link["url"] = f"https://buy.stripe.com/test_{link['id'][-14:]}"
    _add_items(tx, link, tx.params)
    return emit(tx, "payment_link.created", link)


@route("POST /v1/payment_links/{payment_link}")
def update_link(tx: Transaction, link: Obj) -> Obj:
    refuse_unmodelled(tx.params, "line_items shipping_options")
    assign(link, tx.params)
    link["_given"] |= present(tx.params)
    return emit(tx, "payment_link.updated", link)


def open_link(tx: Transaction, link: Obj) -> Obj:
    """Each visit to a payment link is a session of its own."""
    if not link["active"]:
        raise ApiError(f"The payment link {link['id']} is not active.")
    recurs = any(item["price"]["recurring"] for item in tx.select("item", _owner=link["id"]))
    own = {"metadata": link["metadata"], "mode": "subscription" if recurs else "payment"}
    return open_session(tx, link["_given"] | own | {"payment_link": link["id"]})
