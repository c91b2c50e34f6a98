"""Credit notes: they lower what an open invoice asks, or give back what a paid one took."""

from retrytrap.formats.forms import Params
from retrytrap.twin.amounts import at_least, share
from retrytrap.twin.errors import ApiError, missing
from retrytrap.twin.events import emit
from retrytrap.twin.params import omit, pick, refuse_unmodelled
from retrytrap.twin.resources import catalog, customers, invoices, refunds, totals
from retrytrap.twin.routing import route
from retrytrap.twin.world import Obj, Transaction


@route("POST /v1/credit_notes", "GET /v1/credit_notes/preview")
def create(tx: Transaction) -> Obj:
    params, tx.is_preview = tx.params, tx.method == "GET"
    refuse_unmodelled(params, "shipping_cost")
    invoice = tx.get("invoice", params["invoice"], "invoice")
    if invoice["status"] in ("draft", "void"):
        raise ApiError(
            f"You cannot issue a credit note for an invoice that is {invoice['status']}.", param="invoice"
        )
    lines = [_line(tx, invoice, line) for line in params.get("lines") or ()]
    linked = _linked_refunds(tx)
    ways = [
        at_least(0, params.get(n) or 0, n) for n in ("refund_amount", "credit_amount", "out_of_band_amount")
    ]
    returned = sum(ways) + sum(refund["amount_refunded"] for refund in linked)
    amount = totals.total_of(lines) or params.get("amount")
    if amount is None:
        raise missing("amount")
    credited = invoice["pre_payment_credit_notes_amount"] + invoice["post_payment_credit_notes_amount"]
    if at_least(1, amount) > invoice["total"] - credited:
        raise ApiError("The credit note's amount exceeds what can still be credited.", param="amount")
    paid = invoice["status"] == "paid"
    if returned != (amount if paid else 0) and not (tx.is_preview and not returned):
        raise ApiError(f"Refunds and credits must add up to {amount if paid else 0} on this invoice.")
    note = tx.new(
        "credit_note",
        omit(params, "lines refunds"),
        currency=invoice["currency"],
        customer=invoice["customer"],
        number=f"{invoice['number']}-CN-{tx.count(invoice['id']):02}",
        refunds=linked,
        status="issued",
        type="post_payment" if paid else "pre_payment",
        **dict.fromkeys(
            ("amount", "subtotal", "total", f"{'post' if paid else 'pre'}_payment_amount"), amount
        ),
    )
    if lines:
        sums = totals.sums(lines)
        note |= pick(sums, "subtotal subtotal_excluding_tax total_excluding_tax total_taxes")
        note |= {"discount_amounts": sums["total_discount_amounts"], "tax_amounts": sums["total_tax_amounts"]}
    for line in lines or [{"amount": amount, "type": "custom_line_item"}]:
        tx.new("credit_note_line_item", line, _owner=note["id"])
    invoice[f"{note['type']}_credit_notes_amount"] += amount
    if paid:
        _give_back(tx, invoice, note, *ways[:2])
    else:
        _lower(tx, invoice, amount)
    return emit(tx, "credit_note.created", note)


def _line(tx: Transaction, invoice: Obj, given: Params) -> Obj:
    """A part of an invoice's line takes its share of that line's discounts and tax with it."""
    refuse_unmodelled(given, "tax_amounts unit_amount_decimal")
    line: Obj = {"tax_rates": [], "discount_amounts": [], "pretax_credit_amounts": []}
    line |= catalog.with_tax_rates(tx, given)
    amount, quantity = given.get("amount"), given.get("quantity") or 1
    if given.get("invoice_line_item"):
        billed = tx.get("line_item", given["invoice_line_item"], "lines")
        if amount is None:
            amount = share(billed["amount"], quantity, billed["quantity"] or 1)
        line["tax_rates"] = billed["tax_rates"] or invoice["default_tax_rates"]
        line |= pick(billed, "description")
        for field in ("discount_amounts", "pretax_credit_amounts") if billed["amount"] else ():
            line[field] = [
                r | {"amount": share(r["amount"], amount, billed["amount"])} for r in billed[field]
            ]
    elif amount is None:
        amount = (given.get("unit_amount") or 0) * quantity
    line["amount"] = line["subtotal"] = amount
    totals.apply_tax([line], [], invoice["customer_tax_exempt"])
    return line


def _linked_refunds(tx: Transaction) -> list[Obj]:
    given = tx.params.get("refunds") or [{"refund": id} for id in [tx.params.get("refund")] if id]
    found = [
        (tx.get("refund", row.get("refund") or "", "refund"), row.get("amount_refunded")) for row in given
    ]
    return [{"refund": refund["id"], "amount_refunded": part or refund["amount"]} for refund, part in found]


def _give_back(tx: Transaction, invoice: Obj, note: Obj, refunded: int, credited: int) -> None:
    if refunded:
        if not invoice["charge"]:
            raise ApiError("This invoice has no charge to refund.", param="refund_amount")
        note["refund"] = refunds.refund_charge(tx, tx.linked(invoice["charge"]), {"amount": refunded})["id"]
        note["refunds"].append({"refund": note["refund"], "amount_refunded": refunded})
    if credited:
        customer = tx.linked(invoice["customer"])
        entry = customers.move_balance(tx, customer, -credited, note["currency"], "credit_note")
        entry["credit_note"], note["customer_balance_transaction"] = note["id"], entry["id"]


def _lower(tx: Transaction, invoice: Obj, amount: int) -> None:
    invoice["amount_due"] = invoice["amount_remaining"] = max(invoice["amount_due"] - amount, 0)
    if not invoice["amount_due"]:
        invoices.close_payment(tx, invoice)
        invoices.mark_paid(tx, invoice, None)
    else:
        tx.linked(invoice["payment_intent"])["amount"] = invoice["amount_due"]


@route("POST /v1/credit_notes/{id}/void")
def void(tx: Transaction, note: Obj) -> Obj:
    invoice = tx.linked(note["invoice"])
    if note["status"] == "void" or invoice["status"] != "open":
        raise ApiError("You can only void a credit note once, and only while its invoice is open.")
    note |= {"status": "void", "voided_at": tx.now}
    invoice["pre_payment_credit_notes_amount"] -= note["amount"]
    _lower(tx, invoice, -note["amount"])
    return emit(tx, "credit_note.voided", note)
