"""Subscriptions, as far as the first invoice and cancelling. They never renew."""

import calendar
from datetime import UTC, datetime

from retrytrap.formats.forms import Params
from retrytrap.model.errors import Unsupported
from retrytrap.twin.failures import ApiError, missing
from retrytrap.twin.listing import list_of
from retrytrap.twin.render import emit, snapshot
from retrytrap.twin.resources import catalog, invoices, methods
from retrytrap.twin.routing import route
from retrytrap.twin.world import DAY, Obj, Transaction, assign, omit, pick, refuse_unmodelled, remove

_UNMODELLED = f"""{invoices.CHANGES_THE_TOTAL} backdate_start_date billing_cycle_anchor_config
    billing_thresholds transfer_data"""
_INHERITED = "collection_method days_until_due default_payment_method default_source on_behalf_of"


@route("POST /v1/subscriptions")
def create(call: Transaction) -> Obj:
    return subscribe(call, call.get("customer", call.need("customer"), "customer"))


@route("POST /v1/customers/{customer}/subscriptions")
def subscribe(call: Transaction, customer: Obj) -> Obj:
    params = call.params
    refuse_unmodelled(params, f"{_UNMODELLED} billing_cycle_anchor")
    subscription = call.new(
        "subscription",
        {"collection_method": "charge_automatically"} | omit(params, "items plan"),
        billing_cycle_anchor=call.now,
        current_period_start=call.now,
        customer=customer["id"],
        start_date=call.now,
        status="incomplete",
        _subscriber=customer["id"],
    )
    _check_default_method(call, subscription)
    for index, item in enumerate(params.get("items") or [pick(params, "plan quantity")]):
        if not item:
            raise missing("items")
        _add_item(call, subscription, item, f"items[{index}]" if params.get("items") else "")
    trial_end = params.get("trial_end") or call.now + (params.get("trial_period_days") or 0) * DAY
    on_trial = trial_end != "now" and trial_end > call.now
    subscription |= {
        "trial_start": call.now if on_trial else None,
        "trial_end": trial_end if on_trial else None,
    }
    for index, extra in enumerate(params.get("add_invoice_items") or ()):
        invoices.new_item(call, customer, extra, f"add_invoice_items[{index}]")
    _describe(call, subscription)
    _first_invoice(call, customer, subscription)
    emit(call, "customer.subscription.created", subscription)
    return subscription


def _check_default_method(call: Transaction, subscription: Obj) -> None:
    id, param = call.params.get("default_payment_method"), "default_payment_method"
    if id and methods.method_for(call, id, param)["customer"] != subscription["customer"]:
        message = f"The customer does not have a payment method with the ID {id}. Attach it first."
        raise ApiError(message, code="resource_missing", param=param)


def _add_item(call: Transaction, subscription: Obj, given: Params, place: str) -> None:
    item = call.new("subscription_item", pick(given, "metadata"), quantity=1, subscription=subscription["id"])
    _set_price(call, item, given, place)


def _set_price(call: Transaction, item: Obj, given: Params, place: str) -> None:
    refuse_unmodelled(given, _UNMODELLED)
    assign(item, pick(given, "quantity metadata"))
    if not item["price"] or pick(given, "price plan price_data"):
        price = catalog.price_for(call, given, place)
        if not price["recurring"]:
            raise ApiError("This field only accepts prices with `type=recurring`.", param=f"{place}[price]")
        item |= {"price": snapshot(price), "plan": snapshot(call.get("plan", price["id"]))}


def _items(call: Transaction, subscription: Obj) -> list[Obj]:
    return list(call.select("subscription_item", subscription=subscription["id"]))[::-1]


def _describe(call: Transaction, subscription: Obj) -> None:
    """Sets the fields that follow from the items."""
    if not (items := _items(call, subscription)):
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
        subscription |= {"cancel_at": end, "canceled_at": call.now}


def _period_end(start: int, recurring: Params) -> int:
    count, interval = min(int(recurring["interval_count"] or 1), 1000), recurring["interval"]
    if interval in ("day", "week"):
        return start + count * DAY * (7 if interval == "week" else 1)
    began = datetime.fromtimestamp(start, UTC)
    year, month = divmod(began.year * 12 + began.month - 1 + count * (12 if interval == "year" else 1), 12)
    day = min(began.day, calendar.monthrange(year, month + 1)[1])
    return int(began.replace(year=year, month=month + 1, day=day).timestamp())


def _first_invoice(call: Transaction, customer: Obj, subscription: Obj) -> None:
    id, on_trial = subscription["id"], bool(subscription["trial_end"])
    terms = pick(subscription, f"{_INHERITED} currency") | {"billing_reason": "subscription_create"}
    invoice = invoices.draft(call, customer, terms | {"subscription": id}, sweeps=True)
    invoice["parent"] = {"type": "subscription_details", "subscription_details": {"subscription": id}}
    subscription["latest_invoice"] = invoice["id"]
    period = {"start": call.now, "end": subscription["current_period_end"]}
    for item in _items(call, subscription):
        amount = 0 if on_trial else catalog.cost(item["price"], item["quantity"])
        line = pick(item, "plan price quantity subscription") | {"amount": amount, "period": period}
        invoices.add_line(
            call, invoice, line | {"currency": item["price"]["currency"], "type": "subscription"}
        )
    emit(call, "invoice.created", invoice)
    behavior = call.params.get("payment_behavior")
    if invoice["collection_method"] == "send_invoice":
        subscription["status"] = "active"
    elif not invoices.finalize(call, invoice)["paid"] and behavior != "default_incomplete":
        if not (method := invoices.default_method(call, invoice)):
            message = "This customer has no attached payment source or default payment method."
            raise ApiError(message, code="resource_missing")
        strict = behavior == "error_if_incomplete"
        failure = invoices.collect(
            call, invoice, method, off_session=strict or bool(call.params.get("off_session"))
        )
        if failure and strict:
            failure.commits = False
            raise failure
    if on_trial:
        subscription["status"] = "trialing"


@route("POST /v1/subscriptions/{subscription_exposed_id}")
def update(call: Transaction, subscription: Obj) -> Obj:
    params = call.params
    refuse_unmodelled(params, f"{_UNMODELLED} add_invoice_items plan quantity trial_end")
    if subscription["status"] == "canceled" and omit(params, "metadata cancellation_details expand"):
        raise ApiError("A canceled subscription can only update its cancellation_details and metadata.")
    unbilled = params.get("proration_behavior") == "none" or subscription["status"] == "trialing"
    if params.get("billing_cycle_anchor") == "now" or (params.get("items") and not unbilled):
        raise Unsupported("prorations")
    _check_default_method(call, subscription)
    if params.get("cancel_at_period_end") is False:
        subscription |= {"cancel_at": None, "canceled_at": None}
    assign(subscription, omit(params, "items billing_cycle_anchor"))
    for index, given in enumerate(params.get("items") or ()):
        if not given.get("id"):
            _add_item(call, subscription, given, f"items[{index}]")
        elif given.get("deleted"):
            remove(call.get("subscription_item", given["id"], f"items[{index}][id]"))
        else:
            _set_price(
                call,
                call.get("subscription_item", given["id"], f"items[{index}][id]"),
                given,
                f"items[{index}]",
            )
    _describe(call, subscription)
    emit(call, "customer.subscription.updated", subscription)
    return subscription


@route("DELETE /v1/subscriptions/{subscription_exposed_id}")
def cancel(call: Transaction, subscription: Obj) -> Obj:
    refuse_unmodelled(call.params, "prorate invoice_now")
    if subscription["status"] == "canceled":
        raise ApiError(
            f"No such subscription: '{subscription['id']}'", code="resource_missing", param="id", status=404
        )
    status = "incomplete_expired" if subscription["status"] == "incomplete" else "canceled"
    subscription |= {"status": status, "canceled_at": call.now, "ended_at": call.now, "_subscriber": None}
    assign(subscription, pick(call.params, "cancellation_details"))
    emit(call, "customer.subscription.deleted", subscription)
    return subscription


@route("GET /v1/subscriptions")
def list_subscriptions(call: Transaction) -> Obj:
    return list_of(call, "subscription", call.params | {"status": call.params.get("status") or "current"})
