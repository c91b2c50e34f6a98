"""What a subscription owes for its time: periods, their invoices, and prorations.

Licensed items are paid for in advance, and metered ones when their period ends. The rules are those of
Stripe's classic billing mode.
"""

from datetime import UTC, datetime
from fractions import Fraction
from typing import Literal

from retrytrap.formats.json import dig
from retrytrap.model.errors import Unsupported
from retrytrap.model.money import format_money
from retrytrap.twin.amounts import rounded
from retrytrap.twin.errors import ApiError
from retrytrap.twin.params import pick
from retrytrap.twin.periods import period_around, periods_in
from retrytrap.twin.resources import (
    catalog,
    discounts,
    intents,
    invoice_lines,
    invoices,
    totals,
    usage,
)
from retrytrap.twin.world import Obj, Transaction

Reason = Literal["subscription_create", "subscription_cycle", "subscription_update"]
# Stripe's `payment_behavior`, or "later": the invoice stays a draft for an hour, as a renewal's does.
Behavior = str


def behavior_asked(tx: Transaction) -> Behavior:
    return tx.params.get("payment_behavior") or "allow_incomplete"


def items_of(tx: Transaction, subscription: Obj) -> list[Obj]:
    return [item for item in map(tx.linked, subscription["_items"]) if "_deleted" not in item]


def interval_of(items: list[Obj]) -> Obj:
    if not items:
        raise ApiError("A subscription must have at least one active plan.")
    return pick(items[0]["price"]["recurring"], "interval interval_count")


def open_period(tx: Transaction, subscription: Obj, start: int) -> None:
    now, anchor = tx.billing_time, subscription["billing_cycle_anchor"]
    end = period_around(anchor, interval_of(items_of(tx, subscription)), now)[1]
    renews_at = subscription["trial_end"] if subscription["status"] == "trialing" else end
    subscription |= {"current_period_start": start, "_renews_at": renews_at}
    update_derived_fields(tx, subscription)


def update_derived_fields(tx: Transaction, subscription: Obj) -> None:
    """Sets the fields that follow from the items and from the day of cancellation."""
    items = items_of(tx, subscription)
    if subscription["cancel_at_period_end"]:
        subscription["cancel_at"] = subscription["_renews_at"]
    start, renews_at = subscription["current_period_start"], subscription["_renews_at"]
    end = min(renews_at, subscription["cancel_at"] or renews_at)
    for holder in (subscription, *items):
        holder |= {"current_period_start": start, "current_period_end": end}
    subscription["_prices"] = [item["price"]["id"] for item in items]
    subscription |= {name: items[0][name] if len(items) == 1 else None for name in ("plan", "quantity")}


def _licensed(items: list[Obj]) -> list[Obj]:
    return [item for item in items if not catalog.is_metered(item["price"])]


def _line(tx: Transaction, item: Obj, quantity: int, start: int, end: int) -> Obj:
    """An invoice line for the item, at full price."""
    price, name = item["price"], catalog.product_name(tx, item["price"])
    each = "" if price["unit_amount"] is None else format_money(price["unit_amount"], price["currency"])
    rate = f" (at {each} / {price['recurring']['interval']})" if each else ""
    return catalog.priced_by(tx, price) | {
        "amount": catalog.cost(price, quantity),
        "currency": price["currency"],
        "description": f"{quantity} \N{MULTIPLICATION SIGN} {name}{rate}",
        "discountable": True,
        "discounts": discounts.in_force(tx, item),
        "period": {"start": start, "end": end},
        "quantity": quantity,
        "subscription": item["subscription"],
        "subscription_item": item["id"],
        "tax_rates": item["tax_rates"],
        "type": "subscription",
    }


def _worth(subscription: Obj, item: Obj, start: int, end: int) -> Fraction:
    return periods_in(subscription["billing_cycle_anchor"], item["price"]["recurring"], start, end)


def lines_in_advance(tx: Transaction, subscription: Obj, *, prorates: bool = True) -> list[Obj]:
    """The lines for licensed items, for the period that has just been opened."""
    start, end = subscription["current_period_start"], subscription["current_period_end"]
    lines = []
    for item in _licensed(items_of(tx, subscription)):
        line = _line(tx, item, item["quantity"], start, end)
        if subscription["status"] == "trialing":
            line |= {
                "amount": 0,
                "description": f"Trial period for {catalog.product_name(tx, item['price'])}",
            }
        elif (worth := _worth(subscription, item, start, end)) != 1:
            # Without proration, the days before the first anchor are free, and a shortened period costs the full
            # price.
            whole = int(start >= subscription["billing_cycle_anchor"])
            line |= {
                "amount": rounded(line["amount"] * (worth if prorates else whole)),
                "proration": prorates,
            }
        lines.append(line)
    return lines


def lines_in_arrears(tx: Transaction, subscription: Obj, items: list[Obj]) -> list[Obj]:
    """The lines for metered items, for the period that is ending. Their usage counts as billed from here on."""
    lines = []
    for item in (item for item in items if catalog.is_metered(item["price"])):
        used, reports = usage.unbilled(tx, subscription, item)
        for report in reports:
            report["_billed_to"].append(item["id"])
        line = _line(tx, item, used, subscription["current_period_start"], tx.billing_time)
        lines.append(line | {"amount": 0} if subscription["status"] == "trialing" else line)
    return lines


def prorations(tx: Transaction, subscription: Obj, items: list[Obj], start: int, sign: int) -> list[Obj]:
    """Lines for the rest of the period, of the discounted price: credits if `sign` is -1, and else charges."""
    end, customer = subscription["current_period_end"], tx.linked(subscription["customer"])
    if subscription["status"] in ("trialing", "paused") or start >= end:
        return []
    items = _licensed(items)
    lines = [_line(tx, item, item["quantity"], start, end) for item in items]
    totals.apply_discounts(
        tx, lines, discounts.in_force(tx, subscription) or discounts.in_force(tx, customer)
    )
    day = datetime.fromtimestamp(start, UTC).strftime("%d %b %Y")
    for item, line in zip(items, lines, strict=True):
        count = f"{item['quantity']} \N{MULTIPLICATION SIGN} " if item["quantity"] != 1 else ""
        what = f"{count}{catalog.product_name(tx, item['price'])}"
        line |= {
            "amount": sign * rounded(totals.net(line) * _worth(subscription, item, start, end)),
            "description": f"{'Unused' if sign < 0 else 'Remaining'} time on {what} after {day}",
            "discountable": False,
            "discounts": [],
            "proration": True,
            "tax_rates": item["tax_rates"] or subscription["default_tax_rates"],
        }
    return lines


def leave_pending(tx: Transaction, subscription: Obj, lines: list[Obj]) -> None:
    """Stores the lines as invoice items, which the subscription's next invoice takes up."""
    for line in lines:
        item = tx.new("invoiceitem", line, customer=subscription["customer"], date=tx.billing_time)
        item["proration_details"] = {}
        invoice_lines.publish_item(tx, item)


def pending_for(tx: Transaction, subscription: Obj) -> list[Obj]:
    """The customer's invoice items that belong to this subscription or to none."""
    items = invoices.pending_items(tx, subscription["customer"])
    ours = (item for item in items if item["subscription"] in (None, subscription["id"]))
    return [item for item in ours if item["currency"] == subscription["currency"]]


def bill(
    tx: Transaction, subscription: Obj, reason: Reason, lines: list[Obj], behavior: Behavior, since: int = 0
) -> Obj:
    """Issues an invoice of these lines and the pending items, and tries to have it paid."""
    terms = {"auto_advance": True, "billing_reason": reason}
    customer = tx.linked(subscription["customer"])
    invoice = invoices.draft(tx, customer, terms, pending_for(tx, subscription), subscription)
    for line in lines:
        invoice_lines.add_line(tx, invoice, line | {"metadata": subscription["metadata"]})
    subscription["latest_invoice"], invoice["period_start"] = invoice["id"], since or tx.billing_time
    paused = dig(subscription, "pause_collection.behavior")
    if paused:
        invoices.stop_collecting(tx, invoice)
    invoices.publish(tx, invoice)
    if tx.is_preview or paused == "keep_as_draft":
        return invoice
    if paused:
        if not invoices.finalize(tx, invoice)["paid"]:
            (invoices.void if paused == "void" else invoices.write_off)(tx, invoice)
    elif behavior != "later" and invoice["collection_method"] == "charge_automatically":
        _pay_now(tx, subscription, invoice, behavior)
    return invoice


def _pay_now(tx: Transaction, subscription: Obj, invoice: Obj, behavior: Behavior) -> None:
    if invoices.finalize(tx, invoice)["paid"]:
        return
    method = invoices.default_method(tx, invoice)
    if behavior == "default_incomplete":
        invoices.stop_collecting(tx, invoice)
        if method:
            intents.take_method(tx, tx.linked(invoice["payment_intent"]), {"payment_method": method})
        if subscription["status"] == "active":
            subscription["status"] = "past_due"
        return
    if not method:
        message = "This customer has no attached payment source or default payment method."
        raise ApiError(message, code="resource_missing")
    failure = invoices.collect(tx, invoice, method, off_session=bool(tx.params.get("off_session")))
    if failure and behavior == "error_if_incomplete":
        failure.commits = False
        raise failure
    if failure and behavior == "pending_if_incomplete":
        raise Unsupported("an update that is left pending by a failed payment")
