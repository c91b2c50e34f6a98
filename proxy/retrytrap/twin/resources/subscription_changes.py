"""How a running subscription changes, and what that costs: on request, as time passes, and as its invoices are paid."""

from collections.abc import Iterator

from retrytrap.formats.forms import Params
from retrytrap.formats.json import dig
from retrytrap.model.errors import Unsupported
from retrytrap.twin.errors import ApiError
from retrytrap.twin.events import emit, emitting, on
from retrytrap.twin.params import omit, pick
from retrytrap.twin.periods import DAY, HOUR, time_within
from retrytrap.twin.resources import billing_cycles, catalog, discounts, invoices, subscriptions
from retrytrap.twin.resources.billing_cycles import (
    Behavior,
    behavior_asked,
    interval_of,
    items_of,
    prorations,
)
from retrytrap.twin.resources.subscriptions import UPDATED
from retrytrap.twin.routing import route
from retrytrap.twin.timers import Timer, timers_of
from retrytrap.twin.world import Obj, Transaction

_OF_THE_REQUEST = "off_session payment_behavior proration_behavior proration_date"


@route(
    "POST /v1/subscriptions/{subscription_exposed_id}",
    "POST /v1/customers/{customer}/subscriptions/{subscription_exposed_id}",
)
def update(tx: Transaction, *in_path: Obj) -> Obj:
    return change(tx, in_path[-1], tx.params, behavior_asked(tx))


def change(tx: Transaction, subscription: Obj, given: Params, behavior: Behavior) -> Obj:
    if subscription["status"] in subscriptions.ENDED and omit(given, "metadata cancellation_details expand"):
        raise ApiError("A canceled subscription can only update its cancellation_details and metadata.")
    if subscription["status"] == "incomplete" and pick(given, "items plan quantity trial_end"):
        raise ApiError(
            "You cannot update a subscription in `incomplete` status in a way that needs an invoice."
        )
    with emitting(tx, UPDATED, subscription):
        if subscription["status"] in subscriptions.ENDED:
            subscriptions.set_terms(tx, subscription, given)
        else:
            _change(tx, subscription, given, behavior)
    return subscription


def _change(tx: Transaction, subscription: Obj, given: Params, behavior: Behavior) -> None:
    """Credits what is left of the old terms, and charges for the new: to the period's end, or for a new one."""
    how = given.get("proration_behavior") or (
        "none" if given.get("prorate") is False else "create_prorations"
    )
    since = _proration_date(tx, subscription, given)
    old, old_items = dict(subscription), [dict(item) for item in items_of(tx, subscription)]
    credits = prorations(tx, subscription, old_items, since, -1)
    subscriptions.set_terms(tx, subscription, given)
    subscriptions.set_items(tx, subscription, given)
    subscriptions.add_invoice_items(tx, subscription, given)
    items = items_of(tx, subscription)
    lines = None
    if _restarts(tx, subscription, given, old_items, items):
        lines = billing_cycles.lines_in_arrears(tx, old, old_items)
        billing_cycles.open_period(tx, subscription, tx.billing_time)
        lines += billing_cycles.lines_in_advance(tx, subscription, prorates=how != "none")
        differences = credits
    else:
        _check_usage_is_kept(tx, old, old_items, items)
        billing_cycles.update_derived_fields(tx, subscription)
        charges = prorations(tx, subscription, items, since, 1)
        same = {*map(_terms, credits)} & {*map(_terms, charges)}
        differences = [line for line in (*credits, *charges) if _terms(line) not in same]
    if how != "none":
        billing_cycles.leave_pending(tx, subscription, differences)
    ends_trial = old["status"] == "trialing" and subscription["status"] == "active"
    if ends_trial and _stops_unpaid(tx, subscription):
        return
    is_owed = how == "always_invoice" and (differences or given.get("add_invoice_items"))
    if lines is not None or is_owed:
        billing_cycles.bill(tx, subscription, "subscription_update", lines or [], behavior)


def _terms(line: Obj) -> tuple[str, str, int, int]:
    return line["subscription_item"], line["price"]["id"], line["quantity"], line["period"]["end"]


def _proration_date(tx: Transaction, subscription: Obj, given: Params) -> int:
    start, end = subscription["current_period_start"], subscription["current_period_end"]
    if not (date := given.get("proration_date")):
        return tx.billing_time
    return time_within(tx, date, "proration_date", start, end)


def _restarts(tx: Transaction, subscription: Obj, given: Params, old: list[Obj], new: list[Obj]) -> bool:
    """Whether a new period begins now. If so, this sets the anchor and the trial for it."""
    trial_end = given.get("trial_end")
    on_trial = subscription["status"] == "trialing"
    if isinstance(trial_end, int) and not (on_trial and trial_end == subscription["trial_end"]):
        subscriptions.start_trial(tx, subscription, trial_end)
        return True
    asked = _anchor_asked(given) or "unchanged"
    if asked not in ("now", "unchanged"):
        raise Unsupported("moving the anchor to a later time")
    if on_trial and trial_end == "now":
        subscription |= {"status": "active", "trial_end": tx.billing_time}
    elif on_trial or subscription["status"] == "paused":
        if on_trial and asked == "now":
            message = "You cannot reset the anchor during a trial. Set `trial_end` to `now` as well."
            raise ApiError(message, param="billing_cycle_anchor")
        return False
    elif asked != "now" and interval_of(old) == interval_of(new) and (_is_free(new) or not _is_free(old)):
        return False
    subscription["billing_cycle_anchor"] = tx.billing_time
    return True


def _anchor_asked(given: Params) -> object:
    """The request's `billing_cycle_anchor`, which newer API versions wrap in a hash."""
    anchor = given.get("billing_cycle_anchor")
    return anchor.get("type") if isinstance(anchor, dict) else anchor


def _is_free(items: list[Obj]) -> bool:
    return not any(catalog.is_metered(i["price"]) or catalog.cost(i["price"], i["quantity"]) for i in items)


def _check_usage_is_kept(tx: Transaction, subscription: Obj, old: list[Obj], new: list[Obj]) -> None:
    kept = {(item["id"], item["price"]["id"]) for item in new}
    gone = [item for item in old if (item["id"], item["price"]["id"]) not in kept]
    cleared = tx.params.get("clear_usage") or any(i.get("clear_usage") for i in tx.params.get("items") or ())
    unbilled = billing_cycles.lines_in_arrears(tx, subscription, gone)
    if any(line["quantity"] for line in unbilled) and not cleared:
        raise Unsupported("a change of a metered price that has usage in this period")


def _stops_unpaid(tx: Transaction, subscription: Obj) -> bool:
    """At the end of a trial with no way to pay, the subscription may have been told to pause or cancel."""
    wish = dig(subscription, "trial_settings.end_behavior.missing_payment_method")
    if wish not in ("cancel", "pause") or invoices.default_method(tx, subscription):
        return False
    if wish == "cancel":
        subscriptions.end(tx, subscription)
    else:
        subscription["status"] = "paused"
        emit(tx, "customer.subscription.paused", subscription)
    return True


@route("POST /v1/subscriptions/{subscription}/pause")
def pause(tx: Transaction, subscription: Obj) -> Obj:
    if subscription["status"] != "active" or subscription["schedule"]:
        raise ApiError("You can only pause a subscription that is `active` and has no schedule.")
    items, lines = items_of(tx, subscription), []
    if (since := dig(tx.params, "bill_for.unused_time_from.type") or "now") != "none":
        start = tx.billing_time if since == "now" else subscription["current_period_start"]
        lines += prorations(tx, subscription, items, start, -1)
    if dig(tx.params, "bill_for.outstanding_usage_through.type") != "none":
        lines += billing_cycles.lines_in_arrears(tx, subscription, items)
    with emitting(tx, UPDATED, subscription):
        billing_cycles.leave_pending(tx, subscription, lines)
        subscription["status"] = "paused"
        if lines and tx.params.get("invoicing_behavior") == "invoice":
            billing_cycles.bill(tx, subscription, "subscription_update", [], "later")
    return emit(tx, "customer.subscription.paused", subscription)


@route("POST /v1/subscriptions/{subscription}/resume")
def resume(tx: Transaction, subscription: Obj) -> Obj:
    if subscription["status"] != "paused":
        raise ApiError("You can only resume a subscription if it is `paused`.")
    with emitting(tx, UPDATED, subscription):
        if _anchor_asked(tx.params) != "unchanged":
            subscription["billing_cycle_anchor"] = tx.billing_time
        subscription["status"] = "active"
        billing_cycles.open_period(tx, subscription, tx.billing_time)
        prorates = tx.params.get("proration_behavior") != "none"
        lines = billing_cycles.lines_in_advance(tx, subscription)
        lines = [line for line in lines if prorates or not line.get("proration")]
        billing_cycles.bill(tx, subscription, "subscription_update", lines, "allow_incomplete")
    return emit(tx, "customer.subscription.resumed", subscription)


@route("DELETE /v1/subscriptions/{subscription_exposed_id}/discount")
def drop_discount(tx: Transaction, subscription: Obj) -> Obj:
    with emitting(tx, UPDATED, subscription):
        return discounts.drop(tx, subscription)


def _change_item(tx: Transaction, subscription: Obj, item: Params) -> None:
    given = pick(tx.params, _OF_THE_REQUEST) | {"items": [omit(tx.params, _OF_THE_REQUEST) | item]}
    change(tx, subscription, given, behavior_asked(tx))


@route("POST /v1/subscription_items")
def create_item(tx: Transaction) -> Obj:
    subscription = tx.required("subscription")
    _change_item(tx, subscription, {})
    return items_of(tx, subscription)[-1]


@route("POST /v1/subscription_items/{item}", "DELETE /v1/subscription_items/{item}")
def update_item(tx: Transaction, item: Obj) -> Obj:
    _change_item(tx, tx.linked(item["subscription"]), {"id": item["id"], "deleted": tx.method == "DELETE"})
    return item


@timers_of("subscription")
def _timers(tx: Transaction, subscription: Obj) -> Iterator[Timer]:
    status = subscription["status"]
    if status == "incomplete":
        yield subscription["created"] + 23 * HOUR, subscriptions.end
    elif status not in subscriptions.ENDED:
        yield dig(subscription, "pause_collection.resumes_at"), _resume_collection
        yield subscription["cancel_at"], _cancel_as_planned
        if status != "paused":
            yield subscription["_renews_at"], _renew
        if status == "trialing" and not subscription["_warned"]:
            yield subscription["trial_end"] - 3 * DAY, _warn
        invoice = tx.follow(subscription["latest_invoice"])
        if status == "active" and invoice and invoice["status"] == "open":
            yield invoice["due_date"], _mark_past_due


def _resume_collection(tx: Transaction, subscription: Obj) -> None:
    with emitting(tx, UPDATED, subscription):
        subscription["pause_collection"] = None


def _cancel_as_planned(tx: Transaction, subscription: Obj) -> None:
    subscriptions.end(tx, subscription, invoices_now=True)


def _warn(tx: Transaction, subscription: Obj) -> None:
    subscription["_warned"] = True
    emit(tx, "customer.subscription.trial_will_end", subscription)


def _mark_past_due(tx: Transaction, subscription: Obj) -> None:
    with emitting(tx, UPDATED, subscription):
        subscription["status"] = "past_due"


def _renew(tx: Transaction, subscription: Obj) -> None:
    with emitting(tx, UPDATED, subscription):
        began = subscription["current_period_start"]
        used = billing_cycles.lines_in_arrears(tx, subscription, items_of(tx, subscription))
        if subscription["status"] == "trialing":
            if _stops_unpaid(tx, subscription):
                return
            subscription["status"] = "active"
        billing_cycles.open_period(tx, subscription, subscription["_renews_at"])
        lines = [*billing_cycles.lines_in_advance(tx, subscription), *used]
        billing_cycles.bill(tx, subscription, "subscription_cycle", lines, "later", since=began)


def _owner(tx: Transaction, invoice: Obj) -> Obj | None:
    """The running subscription whose status follows this invoice, which is its latest."""
    subscription = tx.follow(invoice["subscription"])
    if subscription and subscription["_subscriber"] and subscription["latest_invoice"] == invoice["id"]:
        return subscription
    return None


@on("invoice.finalized")
def _on_finalized(tx: Transaction, invoice: Obj) -> None:
    """A coupon that was good for one invoice is now gone."""
    discounts.in_force(tx, tx.linked(invoice["customer"]))
    if subscription := tx.follow(invoice["subscription"]):
        with emitting(tx, UPDATED, subscription):
            for holder in (subscription, *items_of(tx, subscription)):
                discounts.in_force(tx, holder)


@on("invoice.paid", "invoice.marked_uncollectible")
def _on_settled(tx: Transaction, invoice: Obj) -> None:
    if subscription := _owner(tx, invoice):
        with emitting(tx, UPDATED, subscription):
            if subscription["status"] in ("incomplete", "past_due"):
                subscription["status"] = "active"
            saves = subscription["payment_settings"].get("save_default_payment_method") == "on_subscription"
            if saves and invoice["paid"] and invoice["charge"]:
                subscription["default_payment_method"] = tx.linked(invoice["charge"])["payment_method"]


@on("payment_intent.processing")
def _on_debit(tx: Transaction, intent: Obj) -> None:
    """A bank debit takes days, and Stripe does not keep the customer waiting."""
    if invoice := tx.follow(intent["invoice"]):
        _on_settled(tx, invoice)


@on("invoice.voided")
def _on_voided(tx: Transaction, invoice: Obj) -> None:
    subscription = _owner(tx, invoice)
    if subscription and subscription["status"] == "incomplete":
        subscriptions.end(tx, subscription)
    else:
        _on_settled(tx, invoice)


@on("invoice.payment_failed")
def _on_failure(tx: Transaction, invoice: Obj) -> None:
    subscription = tx.follow(invoice["subscription"])
    if subscription and subscription["_subscriber"] and invoice.get("_given_up"):
        subscriptions.end(tx, subscription, reason="payment_failed")
    elif (subscription := _owner(tx, invoice)) and subscription["status"] == "active":
        _mark_past_due(tx, subscription)
