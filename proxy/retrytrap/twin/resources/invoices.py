"""Invoice items and invoices, from draft to paid."""

from retrytrap.formats.forms import Params
from retrytrap.twin.amounts import checked_currency, smallest_charge
from retrytrap.twin.errors import ApiError, missing
from retrytrap.twin.render import emit, snapshot
from retrytrap.twin.resources import catalog, customers, payment_intents, payment_methods
from retrytrap.twin.routing import route
from retrytrap.twin.world import DAY, Obj, Transaction, assign, omit, pick, refuse_unmodelled, remove

CHANGES_THE_TOTAL = """automatic_tax coupon discounts promotion_code tax_rates default_tax_rates tax_percent
    shipping_cost from_invoice application_fee_percent"""


@route("POST /v1/invoiceitems")
def create_item(tx: Transaction) -> Obj:
    customer = tx.get("customer", tx.need("customer"), "customer")
    tx.given("subscription")
    item = new_item(tx, customer, tx.params, "")
    if invoice := tx.given("invoice"):
        _require(invoice, "draft", "add items to", "invoice_not_editable")
        _bill_item(tx, invoice, item)
    emit(tx, "invoiceitem.created", item)
    return item


def new_item(tx: Transaction, customer: Obj, given: Params, place: str) -> Obj:
    refuse_unmodelled(given, CHANGES_THE_TOTAL)
    quantity, price = 1 if given.get("quantity") is None else given["quantity"], None
    currency = given.get("currency") or customer["currency"] or "usd"
    if pick(given, "price pricing price_data"):
        price = catalog.price_for(tx, given, place)
        if price["recurring"]:
            raise ApiError("This field only accepts prices with `type=one_time`.", param="price")
        amount, currency = catalog.cost(price, quantity), price["currency"]
    elif unit := pick(given, "unit_amount unit_amount_decimal"):
        amount = round(catalog.decimal(str(unit[min(unit)]), min(unit)) * quantity)
    elif given.get("amount") is None:
        raise missing("amount")
    else:
        amount = given["amount"]
    return tx.new(
        "invoiceitem",
        omit(given, "invoice"),
        amount=amount,
        currency=checked_currency(currency),
        customer=customer["id"],
        date=tx.now,
        discountable=True,
        period={"start": tx.now, "end": tx.now},
        price=price and snapshot(price),
        quantity=quantity,
    )


@route("POST /v1/invoiceitems/{invoiceitem}")
def update_item(tx: Transaction, item: Obj) -> Obj:
    refuse_unmodelled(tx.params, f"{CHANGES_THE_TOTAL} price pricing price_data quantity unit_amount_decimal")
    assign(item, tx.params)
    return _rebill(tx, item)


@route("DELETE /v1/invoiceitems/{invoiceitem}")
def delete_item(tx: Transaction, item: Obj) -> Obj:
    return _rebill(tx, remove(item))


def _rebill(tx: Transaction, item: Obj) -> Obj:
    if item["invoice"]:
        invoice = _require(tx.linked(item["invoice"]), "draft", "change", "invoice_not_editable")
        line = next(tx.select("line_item", invoice_item=item["id"]))
        _add_to_total(invoice, -remove(line)["amount"])
        if "_deleted" not in item:
            _bill_item(tx, invoice, item)
    return item


def _bill_item(tx: Transaction, invoice: Obj, item: Obj) -> None:
    item["invoice"] = invoice["id"]
    add_line(
        tx, invoice, omit(snapshot(item), "object") | {"invoice_item": item["id"], "type": "invoiceitem"}
    )


def add_line(tx: Transaction, invoice: Obj, line: Params) -> None:
    if invoice["total"] and line["currency"] != invoice["currency"]:
        raise ApiError("You cannot combine currencies on a single invoice.")
    invoice["currency"] = line["currency"]
    _add_to_total(invoice, tx.new("line_item", line, invoice=invoice["id"])["amount"])


def _add_to_total(invoice: Obj, amount: int) -> None:
    total = invoice["total"] + amount
    invoice |= dict.fromkeys(("total", "subtotal", "total_excluding_tax", "subtotal_excluding_tax"), total)
    invoice["amount_due"] = invoice["amount_remaining"] = max(total + invoice["starting_balance"], 0)


@route("POST /v1/invoices")
def create(tx: Transaction) -> Obj:
    customer = tx.get("customer", tx.need("customer"), "customer")
    tx.given("subscription")
    behavior = tx.params.get("pending_invoice_items_behavior")
    sweeps = behavior != "exclude" if behavior else tx.before("2022-08-01")
    invoice = draft(tx, customer, tx.params | {"billing_reason": "manual"}, sweeps=sweeps)
    emit(tx, "invoice.created", invoice)
    return invoice


def draft(tx: Transaction, customer: Obj, given: Params, *, sweeps: bool) -> Obj:
    """`sweeps`: it takes in the customer's pending items."""
    refuse_unmodelled(given, CHANGES_THE_TOTAL)
    invoice = tx.new(
        "invoice",
        {"auto_advance": False, "collection_method": "charge_automatically"} | given,
        currency=checked_currency(given.get("currency") or customer["currency"] or "usd"),
        customer=customer["id"],
        customer_email=customer["email"],
        customer_name=customer["name"],
        period_end=tx.now,
        period_start=tx.now,
        starting_balance=customer["balance"],
        status="draft",
    )
    if invoice["collection_method"] == "send_invoice":
        if not customer["email"]:
            raise ApiError(
                "Missing email. An invoice that is sent to the customer needs their email address."
            )
        if not invoice["due_date"] and given.get("days_until_due") is None:
            raise ApiError("If sending an invoice to the customer, you must specify `days_until_due`.")
        invoice["due_date"] = invoice["due_date"] or tx.now + given["days_until_due"] * DAY
    for item in list(tx.select("invoiceitem", customer=customer["id"], invoice=None))[::-1] if sweeps else ():
        _bill_item(tx, invoice, item)
    return invoice


def _require(invoice: Obj, statuses: str, verb: str, code: str | None = None) -> Obj:
    if invoice["status"] not in statuses.split():
        raise ApiError(
            f"You cannot {verb} invoice {invoice['id']}, because it is {invoice['status']}.", code=code
        )
    return invoice


@route("POST /v1/invoices/{invoice}")
def update(tx: Transaction, invoice: Obj) -> Obj:
    refuse_unmodelled(tx.params, CHANGES_THE_TOTAL)
    assign(invoice, tx.params)
    emit(tx, "invoice.updated", invoice)
    return invoice


@route("DELETE /v1/invoices/{invoice}")
def delete(tx: Transaction, invoice: Obj) -> Obj:
    emit(tx, "invoice.deleted", _require(invoice, "draft", "delete"))
    return remove(invoice)


@route("POST /v1/invoices/{invoice}/finalize")
def finalize(tx: Transaction, invoice: Obj) -> Obj:
    customer = tx.linked(_require(invoice, "draft", "finalize")["customer"])
    currency, owed = invoice["currency"], invoice["total"] + customer["balance"]
    # A credit, or a sum too small to charge, is carried to the next invoice.
    due = owed if owed >= smallest_charge(currency) else 0
    invoice |= {"starting_balance": customer["balance"], "ending_balance": owed - due}
    if change := owed - due - customer["balance"]:
        customers.move_balance(tx, customer, change, currency, "applied_to_invoice", invoice=invoice["id"])
    invoice |= {
        "amount_due": due,
        "amount_remaining": due,
        "hosted_invoice_url": f"https://invoice.stripe.com/i/{invoice['id']}",
        "number": f"{customer['invoice_prefix']}-{customer['next_invoice_sequence']:04}",
    }
    customer |= {"currency": currency, "next_invoice_sequence": customer["next_invoice_sequence"] + 1}
    if due:
        terms = pick(invoice, "currency customer application_fee_amount transfer_data on_behalf_of")
        intent = payment_intents.open_intent(tx, terms | {"amount": due, "invoice": invoice["id"]})
        invoice["payment_intent"] = intent["id"]
        invoice["confirmation_secret"] = {"client_secret": intent["client_secret"], "type": "payment_intent"}
        payment = {"type": "payment_intent", "payment_intent": intent["id"]}
        fields = {"amount_requested": due, "currency": currency, "is_default": True, "status": "open"}
        tx.new("invoice_payment", fields, invoice=invoice["id"], payment=payment)
    _become(tx, invoice, "open", "finalized")
    if not due:
        mark_paid(tx, invoice, None)
    return invoice


def _become(tx: Transaction, invoice: Obj, status: str, verb: str) -> Obj:
    invoice["status"] = status
    invoice["status_transitions"][f"{verb}_at"] = tx.now
    emit(tx, f"invoice.{verb}", invoice)
    return invoice


def mark_paid(tx: Transaction, invoice: Obj, charge: Obj | None) -> None:
    paid = charge["amount_captured"] if charge else 0
    invoice |= {"amount_paid": paid, "amount_remaining": 0, "attempted": True, "paid": True}
    invoice["charge"] = charge and charge["id"]
    for payment in tx.select("invoice_payment", invoice=invoice["id"]):
        payment |= {"amount_paid": paid, "status": "paid" if charge else "canceled"}
    subscription = tx.follow(invoice["subscription"] or "")
    if subscription and subscription["status"] == "incomplete":
        subscription["status"] = "active"
    emit(tx, "invoice.payment_succeeded", _become(tx, invoice, "paid", "paid"))


def default_method(tx: Transaction, invoice: Obj) -> str | None:
    customer = tx.linked(invoice["customer"])
    own = invoice["default_payment_method"] or invoice["default_source"]
    chosen: str | None = (
        own
        or (customer["invoice_settings"] or {}).get("default_payment_method")
        or customer["default_source"]
    )
    return chosen


def collect(tx: Transaction, invoice: Obj, method: str, *, off_session: bool) -> ApiError | None:
    intent = tx.linked(invoice["payment_intent"])
    intent |= {
        "payment_method": payment_methods.method_for(tx, method)["id"],
        "amount": invoice["amount_remaining"],
    }
    invoice |= {"attempted": True, "attempt_count": invoice["attempt_count"] + 1}
    if failure := payment_intents.attempt(tx, intent, off_session=off_session):
        emit(tx, "invoice.payment_failed", invoice)
    return failure


@route("POST /v1/invoices/{invoice}/pay")
def pay(tx: Transaction, invoice: Obj) -> Obj:
    if invoice["status"] == "draft" and finalize(tx, invoice)["paid"]:
        return invoice
    if invoice["status"] == "paid":
        raise ApiError("Invoice is already paid")
    _require(invoice, "open uncollectible", "pay")
    if tx.params.get("paid_out_of_band"):
        invoice["paid_out_of_band"] = True
        close_intent(tx, invoice)
        mark_paid(tx, invoice, None)
    elif method := tx.params.get("payment_method") or tx.params.get("source") or default_method(tx, invoice):
        if failure := collect(tx, invoice, method, off_session=True):
            raise failure
    else:
        raise ApiError(
            "Cannot charge a customer that has no active card", code="missing", param="card", status=402
        )
    return invoice


def close_intent(tx: Transaction, invoice: Obj) -> None:
    """So that it cannot be paid a second way."""
    if intent := tx.follow(invoice["payment_intent"] or ""):
        intent |= {"status": "canceled", "canceled_at": tx.now, "cancellation_reason": "void_invoice"}


@route("POST /v1/invoices/{invoice}/void")
def void(tx: Transaction, invoice: Obj) -> Obj:
    close_intent(tx, _require(invoice, "open uncollectible", "void"))
    return _become(tx, invoice, "void", "voided")


@route("POST /v1/invoices/{invoice}/mark_uncollectible")
def write_off(tx: Transaction, invoice: Obj) -> Obj:
    return _become(tx, _require(invoice, "open", "write off"), "uncollectible", "marked_uncollectible")


@route("POST /v1/invoices/{invoice}/send")
def send(tx: Transaction, invoice: Obj) -> Obj:
    if invoice["collection_method"] != "send_invoice":
        raise ApiError("You can only manually send an invoice if its collection method is 'send_invoice'.")
    emit(tx, "invoice.sent", finalize(tx, invoice) if invoice["status"] == "draft" else invoice)
    return invoice
