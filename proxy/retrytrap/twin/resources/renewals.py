"""What becomes of a subscription by itself: it renews, falls behind, recovers or runs out."""

from collections.abc import Iterator

from retrytrap.twin.events import emit, emitting, on
from retrytrap.twin.periods import DAY, HOUR
from retrytrap.twin.resources import billing_cycles, discounts, subscriptions
from retrytrap.twin.resources.subscription_changes import stops_unpaid
from retrytrap.twin.resources.subscriptions import UPDATED
from retrytrap.twin.timers import Timer, timers_of
from retrytrap.twin.world import Obj, Transaction


@timers_of("subscription")
def _timers(tx: Transaction, subscription: Obj) -> Iterator[Timer]:
    status = subscription["status"]
    if status == "incomplete":
        yield subscription["created"] + 23 * HOUR, subscriptions.end
    elif status not in subscriptions.ENDED:
        yield (subscription["pause_collection"] or {}).get("resumes_at"), _resume_collection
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
        used = billing_cycles.lines_in_arrears(tx, subscription, billing_cycles.items_of(tx, subscription))
        if subscription["status"] == "trialing":
            if stops_unpaid(tx, subscription):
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
            for holder in (subscription, *billing_cycles.items_of(tx, subscription)):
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
