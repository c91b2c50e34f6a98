"""Previews of an invoice. The changes are really made, and time is let pass, in a transaction that is dropped."""

from retrytrap.formats.forms import Params
from retrytrap.model.errors import Unsupported
from retrytrap.twin.errors import Invalid
from retrytrap.twin.listing import page_of
from retrytrap.twin.params import omit, present, refuse_unmodelled
from retrytrap.twin.resources import discounts, invoice_lines, invoices, subscription_changes, subscriptions
from retrytrap.twin.routing import RESOLVERS, route, take_clock_of
from retrytrap.twin.timers import pass_time
from retrytrap.twin.world import Obj, Transaction

_PREFIX = "subscription_"


@route("POST /v1/invoices/create_preview", "GET /v1/invoices/upcoming")
def preview(tx: Transaction) -> Obj:
    tx.is_preview = True
    params, details = tx.params, _subscription_details(tx.params)
    refuse_unmodelled(params | details, "automatic_tax schedule_details pause resume_at")
    if params.get("preview_mode") == "recurring" or any("invoiceitem" in i for i in _extra_items(tx)):
        raise Unsupported("this kind of preview")
    schedule = tx.given("subscription_schedule", "schedule")
    subscription = tx.given("subscription") or (schedule and tx.follow(schedule["subscription"]))
    customer = _customer(tx, subscription or schedule, details)
    for index, given in enumerate(_extra_items(tx)):
        invoice_lines.new_item(tx, customer, given, f"invoice_items[{index}]")
    if not (subscription or schedule or details.get("items")):
        running = tx.select("subscription", _subscriber=customer["id"], cancel_at_period_end=False)
        subscription = min(running, key=lambda each: each["current_period_end"], default=None)
    invoice = _next_invoice(tx, customer, subscription, schedule, details)
    if not invoice:
        message = f"No upcoming invoices for customer: {customer['id']}"
        raise Invalid(message, code="invoice_upcoming_none", status=404)
    discounts.take(tx, invoice, params, customer["id"])
    invoice_lines.add_up(tx, invoice, spends_credit=True)
    ending_balance = min(invoice["total"] + invoice["starting_balance"], 0)
    invoice |= {"billing_reason": "upcoming", "ending_balance": ending_balance}
    invoice["subscription_proration_date"] = details.get("proration_date")
    return invoice


@route("GET /v1/invoices/upcoming/lines")
def preview_lines(tx: Transaction) -> Obj:
    return page_of(tx, invoice_lines.lines_of(tx, preview(tx)))


def _extra_items(tx: Transaction) -> list[Params]:
    return tx.params.get("invoice_items") or []


def _subscription_details(params: Params) -> Params:
    """Older API versions spell each as a parameter of its own, such as subscription_items."""
    older = {name.removeprefix(_PREFIX): value for name, value in params.items() if name.startswith(_PREFIX)}
    return omit(older, "details") | (params.get("subscription_details") or {})


def _customer(tx: Transaction, holder: Obj | None, details: Params) -> Obj:
    if customer := tx.linked(holder["customer"]) if holder else tx.given("customer"):
        take_clock_of(tx, customer)
        return customer
    if not (details.get("items") or _extra_items(tx)):
        raise Invalid("You must either provide a `customer` or a `subscription`.")
    return tx.new("customer")


def _next_invoice(
    tx: Transaction, customer: Obj, subscription: Obj | None, schedule: Obj | None, details: Params
) -> Obj | None:
    if subscription and subscription["status"] in subscriptions.ENDED:
        return None
    if subscription:
        if details.get("cancel_now"):
            prorates = details.get("proration_behavior") != "none"
            subscriptions.end(tx, subscription, prorates=prorates, invoices_now=True)
        elif details:
            subscription_changes.change(tx, subscription, details, "later")
        schedule = tx.follow(subscription["schedule"])
        if not tx.created("invoice"):
            waiting = [each for each in (schedule, subscription) if each]
            pass_time(tx, subscription["current_period_end"], only=waiting)
    elif schedule:
        pass_time(tx, max(schedule["phases"][0]["start_date"], tx.billing_time), only=[schedule])
    elif details.get("items"):
        subscriptions.subscribe(tx, customer, present(details), "later")
    elif items := invoices.pending_items(tx, customer["id"]):
        invoices.draft(tx, customer, {}, items, None)
    return next(iter(tx.created("invoice")), None)


def _resolve(tx: Transaction, id: str) -> Obj:
    if id.startswith("upcoming_in_"):
        raise Unsupported("reading a preview again")
    return tx.get("invoice", id)


RESOLVERS["invoice"] = _resolve
