"""Invoice items and invoices, from draft to paid."""

from retrytrap.formats.forms import Params
from retrytrap.twin.amounts import checked_currency, smallest_charge
from retrytrap.twin.failures import ApiError, missing
from retrytrap.twin.render import emit, snapshot
from retrytrap.twin.resources import catalog, customers, intents, methods
from retrytrap.twin.routing import route
from retrytrap.twin.world import DAY, Obj, Transaction, assign, omit, pick, refuse_unmodelled, remove

CHANGES_THE_TOTAL = """automatic_tax coupon discounts promotion_code tax_rates default_tax_rates tax_percent
    shipping_cost from_invoice application_fee_percent"""


@route("POST /v1/invoiceitems")
def create_item(call: Transaction) -> Obj:
    customer = call.get("customer", call.need("customer"), "customer")
    call.given("subscription")
    item = new_item(call, customer, call.params, "")
    if invoice := call.given("invoice"):
        _require(invoice, "draft", "add items to", "invoice_not_editable")
        _bill_item(call, invoice, item)
    emit(call, "invoiceitem.created", item)
    return item


def new_item(call: Transaction, customer: Obj, given: Params, place: str) -> Obj:
    refuse_unmodelled(given, CHANGES_THE_TOTAL)
    quantity, price = 1 if given.get("quantity") is None else given["quantity"], None
    currency = given.get("currency") or customer["currency"] or "usd"
    if pick(given, "price pricing price_data"):
        price = catalog.price_for(call, given, place)
        if price["recurring"]:
            raise ApiError("This field only accepts prices with `type=one_time`.", param="price")
        amount, currency = catalog.cost(price, quantity), price["currency"]
    elif unit := pick(given, "unit_amount unit_amount_decimal"):
        amount = round(catalog.decimal(str(unit[min(unit)]), min(unit)) * quantity)
    elif given.get("amount") is None:
        raise missing("amount")
    else:
        amount = given["amount"]
    return call.new(
        "invoiceitem",
        omit(given, "invoice"),
        amount=amount,
        currency=checked_currency(currency),
        customer=customer["id"],
        date=call.now,
        discountable=True,
        period={"start": call.now, "end": call.now},
        price=price and snapshot(price),
        quantity=quantity,
    )


@route("POST /v1/invoiceitems/{invoiceitem}")
def update_item(call: Transaction, item: Obj) -> Obj:
    refuse_unmodelled(
        call.params, f"{CHANGES_THE_TOTAL} price pricing price_data quantity unit_amount_decimal"
    )
    assign(item, call.params)
    return _rebill(call, item)


@route("DELETE /v1/invoiceitems/{invoiceitem}")
def delete_item(call: Transaction, item: Obj) -> Obj:
    return _rebill(call, remove(item))


def _rebill(call: Transaction, item: Obj) -> Obj:
    if item["invoice"]:
        invoice = _require(call.linked(item["invoice"]), "draft", "change", "invoice_not_editable")
        line = next(call.select("line_item", invoice_item=item["id"]))
        _add_to_total(invoice, -remove(line)["amount"])
        if "_deleted" not in item:
            _bill_item(call, invoice, item)
    return item


def _bill_item(call: Transaction, invoice: Obj, item: Obj) -> None:
    item["invoice"] = invoice["id"]
    add_line(
        call, invoice, omit(snapshot(item), "object") | {"invoice_item": item["id"], "type": "invoiceitem"}
    )


def add_line(call: Transaction, invoice: Obj, line: Params) -> None:
    if invoice["total"] and line["currency"] != invoice["currency"]:
        raise ApiError("You cannot combine currencies on a single invoice.")
    invoice["currency"] = line["currency"]
    _add_to_total(invoice, call.new("line_item", line, invoice=invoice["id"])["amount"])


def _add_to_total(invoice: Obj, amount: int) -> None:
    total = invoice["total"] + amount
    invoice |= dict.fromkeys(("total", "subtotal", "total_excluding_tax", "subtotal_excluding_tax"), total)
    invoice["amount_due"] = invoice["amount_remaining"] = max(total + invoice["starting_balance"], 0)


@route("POST /v1/invoices")
def create(call: Transaction) -> Obj:
    customer = call.get("customer", call.need("customer"), "customer")
    call.given("subscription")
    behavior = call.params.get("pending_invoice_items_behavior")
    sweeps = behavior != "exclude" if behavior else call.before("2022-08-01")
    invoice = draft(call, customer, call.params | {"billing_reason": "manual"}, sweeps=sweeps)
    emit(call, "invoice.created", invoice)
    return invoice


def draft(call: Transaction, customer: Obj, given: Params, *, sweeps: bool) -> Obj:
    """`sweeps`: it takes in the customer's pending items."""
    refuse_unmodelled(given, CHANGES_THE_TOTAL)
    invoice = call.new(
        "invoice",
        {"auto_advance": False, "collection_method": "charge_automatically"} | given,
        currency=checked_currency(given.get("currency") or customer["currency"] or "usd"),
        customer=customer["id"],
        customer_email=customer["email"],
        customer_name=customer["name"],
        period_end=call.now,
        period_start=call.now,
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
        invoice["due_date"] = invoice["due_date"] or call.now + given["days_until_due"] * DAY
    for item in (
        list(call.select("invoiceitem", customer=customer["id"], invoice=None))[::-1] if sweeps else ()
    ):
        _bill_item(call, invoice, item)
    return invoice


def _require(invoice: Obj, statuses: str, verb: str, code: str | None = None) -> Obj:
    if invoice["status"] not in statuses.split():
        raise ApiError(
            f"You cannot {verb} invoice {invoice['id']}, because it is {invoice['status']}.", code=code
        )
    return invoice


@route("POST /v1/invoices/{invoice}")
def update(call: Transaction, invoice: Obj) -> Obj:
    refuse_unmodelled(call.params, CHANGES_THE_TOTAL)
    assign(invoice, call.params)
    emit(call, "invoice.updated", invoice)
    return invoice


@route("DELETE /v1/invoices/{invoice}")
def delete(call: Transaction, invoice: Obj) -> Obj:
    emit(call, "invoice.deleted", _require(invoice, "draft", "delete"))
    return remove(invoice)


@route("POST /v1/invoices/{invoice}/finalize")
def finalize(call: Transaction, invoice: Obj) -> Obj:
    customer = call.linked(_require(invoice, "draft", "finalize")["customer"])
    currency, owed = invoice["currency"], invoice["total"] + customer["balance"]
    # A credit, or a sum too small to charge, is carried to the next invoice.
    due = owed if owed >= smallest_charge(currency) else 0
    invoice |= {"starting_balance": customer["balance"], "ending_balance": owed - due}
    if change := owed - due - customer["balance"]:
        customers.move_balance(call, customer, change, currency, "applied_to_invoice", invoice=invoice["id"])
    invoice |= {
        "amount_due": due,
        "amount_remaining": due,
        "hosted_invoice_url": f"https://invoice.stripe.com/i/{invoice['id']}",
        "number": f"{customer['invoice_prefix']}-{customer['next_invoice_sequence']:04}",
    }
    customer |= {"currency": currency, "next_invoice_sequence": customer["next_invoice_sequence"] + 1}
    if due:
        terms = pick(invoice, "currency customer application_fee_amount transfer_data on_behalf_of")
        intent = intents.open_intent(call, terms | {"amount": due, "invoice": invoice["id"]})
        invoice["payment_intent"] = intent["id"]
        invoice["confirmation_secret"] = {"client_secret": intent["client_secret"], "type": "payment_intent"}
        payment = {"type": "payment_intent", "payment_intent": intent["id"]}
        fields = {"amount_requested": due, "currency": currency, "is_default": True, "status": "open"}
        call.new("invoice_payment", fields, invoice=invoice["id"], payment=payment)
    _become(call, invoice, "open", "finalized")
    if not due:
        mark_paid(call, invoice, None)
    return invoice


def _become(call: Transaction, invoice: Obj, status: str, verb: str) -> Obj:
    invoice["status"] = status
    invoice["status_transitions"][f"{verb}_at"] = call.now
    emit(call, f"invoice.{verb}", invoice)
    return invoice


def mark_paid(call: Transaction, invoice: Obj, charge: Obj | None) -> None:
    paid = charge["amount_captured"] if charge else 0
    invoice |= {"amount_paid": paid, "amount_remaining": 0, "attempted": True, "paid": True}
    invoice["charge"] = charge and charge["id"]
    for payment in call.select("invoice_payment", invoice=invoice["id"]):
        payment |= {"amount_paid": paid, "status": "paid" if charge else "canceled"}
    subscription = call.follow(invoice["subscription"] or "")
    if subscription and subscription["status"] == "incomplete":
        subscription["status"] = "active"
    emit(call, "invoice.payment_succeeded", _become(call, invoice, "paid", "paid"))


def default_method(call: Transaction, invoice: Obj) -> str | None:
    customer = call.linked(invoice["customer"])
    own = invoice["default_payment_method"] or invoice["default_source"]
    chosen: str | None = (
        own
        or (customer["invoice_settings"] or {}).get("default_payment_method")
        or customer["default_source"]
    )
    return chosen


def collect(call: Transaction, invoice: Obj, method: str, *, off_session: bool) -> ApiError | None:
    intent = call.linked(invoice["payment_intent"])
    intent |= {
        "payment_method": methods.method_for(call, method)["id"],
        "amount": invoice["amount_remaining"],
    }
    invoice |= {"attempted": True, "attempt_count": invoice["attempt_count"] + 1}
    if failure := intents.attempt(call, intent, off_session=off_session):
        emit(call, "invoice.payment_failed", invoice)
    return failure


@route("POST /v1/invoices/{invoice}/pay")
def pay(call: Transaction, invoice: Obj) -> Obj:
    if invoice["status"] == "draft" and finalize(call, invoice)["paid"]:
        return invoice
    if invoice["status"] == "paid":
        raise ApiError("Invoice is already paid")
    _require(invoice, "open uncollectible", "pay")
    if call.params.get("paid_out_of_band"):
        invoice["paid_out_of_band"] = True
        close_intent(call, invoice)
        mark_paid(call, invoice, None)
    elif (
        method := call.params.get("payment_method")
        or call.params.get("source")
        or default_method(call, invoice)
    ):
        if failure := collect(call, invoice, method, off_session=True):
            raise failure
    else:
        raise ApiError(
            "Cannot charge a customer that has no active card", code="missing", param="card", status=402
        )
    return invoice


def close_intent(call: Transaction, invoice: Obj) -> None:
    """So that it cannot be paid a second way."""
    if intent := call.follow(invoice["payment_intent"] or ""):
        intent |= {"status": "canceled", "canceled_at": call.now, "cancellation_reason": "void_invoice"}


@route("POST /v1/invoices/{invoice}/void")
def void(call: Transaction, invoice: Obj) -> Obj:
    close_intent(call, _require(invoice, "open uncollectible", "void"))
    return _become(call, invoice, "void", "voided")


@route("POST /v1/invoices/{invoice}/mark_uncollectible")
def write_off(call: Transaction, invoice: Obj) -> Obj:
    return _become(call, _require(invoice, "open", "write off"), "uncollectible", "marked_uncollectible")


@route("POST /v1/invoices/{invoice}/send")
def send(call: Transaction, invoice: Obj) -> Obj:
    if invoice["collection_method"] != "send_invoice":
        raise ApiError("You can only manually send an invoice if its collection method is 'send_invoice'.")
    emit(call, "invoice.sent", finalize(call, invoice) if invoice["status"] == "draft" else invoice)
    return invoice
