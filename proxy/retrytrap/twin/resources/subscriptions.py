"""Subscriptions, as far as the first invoice and cancelling. They never renew."""

import calendar
from datetime import UTC, datetime

from retrytrap.formats.forms import Params
from retrytrap.model.errors import Unsupported
from retrytrap.twin.errors import ApiError, missing
from retrytrap.twin.listing import list_of
from retrytrap.twin.render import emit, snapshot
from retrytrap.twin.resources import catalog, invoices, payment_methods
from retrytrap.twin.routing import route
from retrytrap.twin.world import DAY, Obj, Transaction, assign, omit, pick, refuse_unmodelled, remove

_UNMODELLED = f"""{invoices.CHANGES_THE_TOTAL} backdate_start_date billing_cycle_anchor_config
    billing_thresholds transfer_data"""
_INHERITED = "collection_method days_until_due default_payment_method default_source on_behalf_of"


@route("POST /v1/subscriptions")
def create(tx: Transaction) -> Obj:
    return subscribe(tx, tx.get("customer", tx.need("customer"), "customer"))


@route("POST /v1/customers/{customer}/subscriptions")
def subscribe(tx: Transaction, customer: Obj) -> Obj:
    params = tx.params
    refuse_unmodelled(params, f"{_UNMODELLED} billing_cycle_anchor")
    subscription = tx.new(
        "subscription",
        {"collection_method": "charge_automatically"} | omit(params, "items plan"),
        billing_cycle_anchor=tx.now,
        current_period_start=tx.now,
        customer=customer["id"],
        start_date=tx.now,
        status="incomplete",
        _subscriber=customer["id"],
    )
    _check_default_method(tx, subscription)
    for index, item in enumerate(params.get("items") or [pick(params, "plan quantity")]):
        if not item:
            raise missing("items")
        _add_item(tx, subscription, item, f"items[{index}]" if params.get("items") else "")
    trial_end = params.get("trial_end") or tx.now + (params.get("trial_period_days") or 0) * DAY
    on_trial = trial_end != "now" and trial_end > tx.now
    subscription |= {
        "trial_start": tx.now if on_trial else None,
        "trial_end": trial_end if on_trial else None,
    }
    for index, extra in enumerate(params.get("add_invoice_items") or ()):
        invoices.new_item(tx, customer, extra, f"add_invoice_items[{index}]")
    _describe(tx, subscription)
    _first_invoice(tx, customer, subscription)
    emit(tx, "customer.subscription.created", subscription)
    return subscription


def _check_default_method(tx: Transaction, subscription: Obj) -> None:
    id, param = tx.params.get("default_payment_method"), "default_payment_method"
    if id and payment_methods.method_for(tx, id, param)["customer"] != subscription["customer"]:
        message = f"The customer does not have a payment method with the ID {id}. Attach it first."
        raise ApiError(message, code="resource_missing", param=param)


def _add_item(tx: Transaction, subscription: Obj, given: Params, place: str) -> None:
    item = tx.new("subscription_item", pick(given, "metadata"), quantity=1, subscription=subscription["id"])
    _set_price(tx, item, given, place)


def _set_price(tx: Transaction, item: Obj, given: Params, place: str) -> None:
    refuse_unmodelled(given, _UNMODELLED)
    assign(item, pick(given, "quantity metadata"))
    if not item["price"] or pick(given, "price plan price_data"):
        price = catalog.price_for(tx, given, place)
        if not price["recurring"]:
            raise ApiError("This field only accepts prices with `type=recurring`.", param=f"{place}[price]")
        item |= {"price": snapshot(price), "plan": snapshot(tx.get("plan", price["id"]))}


def _items(tx: Transaction, subscription: Obj) -> list[Obj]:
    return list(tx.select("subscription_item", subscription=subscription["id"]))[::-1]


def _describe(tx: Transaction, subscription: Obj) -> None:
    """Sets the fields that follow from the items."""
    if not (items := _items(tx, subscription)):
        raise ApiError("A subscription must have at least one active plan.")
    start, first = subscription["current_period_start"], items[0]
    end = subscription["trial_end"] or _period_end(start, first["price"]["recurring"])
    for holder in (subscription, *items):
        holder |= {"current_period_start": start, "current_period_end": end}
    subscription |= {
        "currency": first["price"]["currency"],
        "_prices": [item["price"]["id"] for item in items],
    }
    subscription |= {name: first[name] if len(items) == 1 else None for name in ("plan", "quantity")}
    if subscription["cancel_at_period_end"]:
        subscription |= {"cancel_at": end, "canceled_at": tx.now}


def _period_end(start: int, recurring: Params) -> int:
    count, interval = min(int(recurring["interval_count"] or 1), 1000), recurring["interval"]
    if interval in ("day", "week"):
        return start + count * DAY * (7 if interval == "week" else 1)
    began = datetime.fromtimestamp(start, UTC)
    year, month = divmod(began.year * 12 + began.month - 1 + count * (12 if interval == "year" else 1), 12)
    day = min(began.day, calendar.monthrange(year, month + 1)[1])
    return int(began.replace(year=year, month=month + 1, day=day).timestamp())


def _first_invoice(tx: Transaction, customer: Obj, subscription: Obj) -> None:
    id, on_trial = subscription["id"], bool(subscription["trial_end"])
    terms = pick(subscription, f"{_INHERITED} currency") | {"billing_reason": "subscription_create"}
    invoice = invoices.draft(tx, customer, terms | {"subscription": id}, sweeps=True)
    invoice["parent"] = {"type": "subscription_details", "subscription_details": {"subscription": id}}
    subscription["latest_invoice"] = invoice["id"]
    period = {"start": tx.now, "end": subscription["current_period_end"]}
    for item in _items(tx, subscription):
        amount = 0 if on_trial else catalog.cost(item["price"], item["quantity"])
        line = pick(item, "plan price quantity subscription") | {"amount": amount, "period": period}
        invoices.add_line(tx, invoice, line | {"currency": item["price"]["currency"], "type": "subscription"})
    emit(tx, "invoice.created", invoice)
    behavior = tx.params.get("payment_behavior")
    if invoice["collection_method"] == "send_invoice":
        subscription["status"] = "active"
    elif not invoices.finalize(tx, invoice)["paid"] and behavior != "default_incomplete":
        if not (method := invoices.default_method(tx, invoice)):
            message = "This customer has no attached payment source or default payment method."
            raise ApiError(message, code="resource_missing")
        strict = behavior == "error_if_incomplete"
        failure = invoices.collect(
            tx, invoice, method, off_session=strict or bool(tx.params.get("off_session"))
        )
        if failure and strict:
            failure.commits = False
            raise failure
    if on_trial:
        subscription["status"] = "trialing"


@route("POST /v1/subscriptions/{subscription_exposed_id}")
def update(tx: Transaction, subscription: Obj) -> Obj:
    params = tx.params
    refuse_unmodelled(params, f"{_UNMODELLED} add_invoice_items plan quantity trial_end")
    if subscription["status"] == "canceled" and omit(params, "metadata cancellation_details expand"):
        raise ApiError("A canceled subscription can only update its cancellation_details and metadata.")
    unbilled = params.get("proration_behavior") == "none" or subscription["status"] == "trialing"
    if params.get("billing_cycle_anchor") == "now" or (params.get("items") and not unbilled):
        raise Unsupported("prorations")
    _check_default_method(tx, subscription)
    if params.get("cancel_at_period_end") is False:
        subscription |= {"cancel_at": None, "canceled_at": None}
    assign(subscription, omit(params, "items billing_cycle_anchor"))
    for index, given in enumerate(params.get("items") or ()):
        if not given.get("id"):
            _add_item(tx, subscription, given, f"items[{index}]")
        elif given.get("deleted"):
            remove(tx.get("subscription_item", given["id"], f"items[{index}][id]"))
        else:
            _set_price(
                tx,
                tx.get("subscription_item", given["id"], f"items[{index}][id]"),
                given,
                f"items[{index}]",
            )
    _describe(tx, subscription)
    emit(tx, "customer.subscription.updated", subscription)
    return subscription


@route("DELETE /v1/subscriptions/{subscription_exposed_id}")
def cancel(tx: Transaction, subscription: Obj) -> Obj:
    refuse_unmodelled(tx.params, "prorate invoice_now")
    if subscription["status"] == "canceled":
        raise ApiError(
            f"No such subscription: '{subscription['id']}'", code="resource_missing", param="id", status=404
        )
    status = "incomplete_expired" if subscription["status"] == "incomplete" else "canceled"
    subscription |= {"status": status, "canceled_at": tx.now, "ended_at": tx.now, "_subscriber": None}
    assign(subscription, pick(tx.params, "cancellation_details"))
    emit(tx, "customer.subscription.deleted", subscription)
    return subscription


@route("GET /v1/subscriptions")
def list_subscriptions(tx: Transaction) -> Obj:
    return list_of(tx, "subscription", tx.params | {"status": tx.params.get("status") or "current"})
