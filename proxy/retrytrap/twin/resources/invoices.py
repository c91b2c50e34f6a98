"""Invoices, from draft to paid or void. They are collected on request, or automatically as time passes."""

from collections.abc import Iterator

from retrytrap.formats.forms import Params
from retrytrap.formats.json import dig
from retrytrap.twin.amounts import checked_currency, rounded, smallest_charge
from retrytrap.twin.errors import ApiError, no_active_card
from retrytrap.twin.events import emit, emitting, on
from retrytrap.twin.params import omit, pick, present, refuse_unmodelled
from retrytrap.twin.periods import DAY, HOUR
from retrytrap.twin.resources import catalog, customers, discounts, intents, invoice_lines, payment_methods
from retrytrap.twin.resources.invoice_lines import require_status
from retrytrap.twin.routing import route
from retrytrap.twin.timers import Timer, timers_of
from retrytrap.twin.world import Obj, Transaction, assign, remove

UNMODELLED = "automatic_tax tax_percent shipping_cost from_invoice"
_OF_A_SUBSCRIPTION = """collection_method currency days_until_due default_payment_method default_source
    on_behalf_of"""
_OF_A_CUSTOMER = "address email name phone shipping tax_exempt"
_DESCRIPTIONS = {"subscription_create": "Subscription creation", "manual": "Payment for Invoice"}

# The days to wait after each failed collection. On Stripe this is a setting of the account.
_RETRY_DAYS = (3, 5, 7)


@route("POST /v1/invoices")
def create(tx: Transaction) -> Obj:
    customer, subscription = tx.given("customer"), tx.given("subscription")
    customer = customer or tx.get("customer", (subscription or {}).get("customer") or tx.need("customer"))
    behavior = tx.params.get("pending_invoice_items_behavior")
    sweeps = behavior != "exclude" if behavior else bool(subscription) or tx.before("2022-08-01")
    items = pending_items(tx, customer["id"]) if sweeps else []
    items = [item for item in items if not subscription or item["subscription"] == subscription["id"]]
    if not items and (behavior == "include_and_require" or (not behavior and tx.before("2022-08-01"))):
        raise ApiError("Nothing to invoice for customer", code="invoice_no_customer_line_items")
    invoice = draft(tx, customer, tx.params | {"billing_reason": "manual"}, items, subscription)
    return publish(tx, invoice)


def pending_items(tx: Transaction, customer: str) -> list[Obj]:
    return list(tx.select("invoiceitem", customer=customer, invoice=None))[::-1]


def draft(tx: Transaction, customer: Obj, given: Params, items: list[Obj], subscription: Obj | None) -> Obj:
    """Creates a draft with those of the items that are in its currency. Call `publish` once it has all its lines."""
    refuse_unmodelled(given, UNMODELLED)
    terms: Params = {"auto_advance": False, "collection_method": "charge_automatically"}
    terms |= pick(subscription or {}, f"{_OF_A_SUBSCRIPTION} default_tax_rates")
    terms |= present(catalog.with_tax_rates(tx, given))
    currency = terms.get("currency") or (items[0] if items else customer)["currency"] or "usd"
    account = tx.linked(tx.account)
    invoice = tx.new(
        "invoice",
        omit(terms, "discounts") | {f"customer_{name}": customer[name] for name in _OF_A_CUSTOMER.split()},
        id=tx.new_id("upcoming_in") if tx.is_preview else None,
        account_country=account["country"],
        account_name=dig(account, "business_profile.name"),
        currency=checked_currency(currency),
        customer=customer["id"],
        period_end=tx.billing_time,
        period_start=tx.billing_time,
        starting_balance=customer["balance"],
        status="draft",
        _lines=[],
    )
    inherited = discounts.in_force(tx, subscription) if subscription else []
    discounts.keep_only(tx, invoice, inherited or discounts.in_force(tx, customer))
    discounts.take(tx, invoice, given, customer["id"])
    if subscription:
        details = {"metadata": subscription["metadata"], "subscription": subscription["id"]}
        invoice |= {"subscription": subscription["id"], "subscription_details": details}
        invoice["parent"] = {"type": "subscription_details", "subscription_details": details}
    else:
        invoice["rendering"] = invoice["rendering"] or {"pdf": {"page_size": "auto"}}
    _set_due_date(tx, invoice, terms)
    _set_timer(tx, invoice)
    for item in items:
        if item["currency"] == invoice["currency"]:
            invoice_lines.bill_item(tx, invoice, item)
    return invoice


def publish(tx: Transaction, invoice: Obj) -> Obj:
    invoice_lines.add_up(tx, invoice)
    return emit(tx, "invoice.created", invoice)


def _set_due_date(tx: Transaction, invoice: Obj, terms: Params) -> None:
    if invoice["collection_method"] != "send_invoice":
        return
    if not tx.linked(invoice["customer"])["email"]:
        raise ApiError("Missing email. An invoice that is sent to the customer needs their email address.")
    if terms.get("days_until_due") is not None:
        invoice["due_date"] = tx.billing_time + min(terms["days_until_due"], 10_000) * DAY
    if not invoice["due_date"]:
        raise ApiError("If sending an invoice to the customer, you must specify `days_until_due`.")


def _set_timer(tx: Transaction, invoice: Obj) -> None:
    """An invoice with `auto_advance` takes its next step in an hour."""
    is_draft, soon = invoice["status"] == "draft", tx.billing_time + HOUR
    advances = invoice["auto_advance"] and invoice["status"] in ("draft", "open")
    is_charged = advances and invoice["collection_method"] == "charge_automatically"
    finalizes_at = (invoice["automatically_finalizes_at"] or soon) if advances and is_draft else None
    attempt_at = finalizes_at or invoice["next_payment_attempt"] or soon
    invoice |= {
        "automatically_finalizes_at": finalizes_at,
        "next_payment_attempt": attempt_at if is_charged else None,
    }


def stop_collecting(tx: Transaction, invoice: Obj) -> None:
    invoice["auto_advance"] = False
    _set_timer(tx, invoice)


@route("POST /v1/invoices/{invoice}")
def update(tx: Transaction, invoice: Obj) -> Obj:
    params = catalog.with_tax_rates(tx, tx.params)
    refuse_unmodelled(params, UNMODELLED)
    with emitting(tx, "invoice.updated", invoice):
        if {"collection_method", "default_tax_rates", "discounts"} & params.keys():
            require_status(invoice, "draft", "change the terms of", "invoice_not_editable")
        assign(invoice, omit(params, "discounts"))
        discounts.take(tx, invoice, params, invoice["customer"])
        _set_timer(tx, invoice)
        if invoice["status"] == "draft":
            _set_due_date(tx, invoice, params)
            invoice_lines.add_up(tx, invoice)
    return invoice


@route("DELETE /v1/invoices/{invoice}")
def delete(tx: Transaction, invoice: Obj) -> Obj:
    require_status(invoice, "draft", "delete")
    if invoice["billing_reason"] != "manual":
        raise ApiError("You cannot delete an invoice that a subscription created.")
    emit(tx, "invoice.deleted", invoice)
    return remove(invoice)


@route("POST /v1/invoices/{invoice}/finalize")
def finalize_now(tx: Transaction, invoice: Obj) -> Obj:
    assign(invoice, pick(tx.params, "auto_advance"))
    return finalize(tx, invoice)


def finalize(tx: Transaction, invoice: Obj) -> Obj:
    customer = tx.linked(require_status(invoice, "draft", "finalize")["customer"])
    invoice_lines.add_up(tx, invoice, spends_credit=True)
    discounts.use(tx, [each["discount"] for each in invoice["total_discount_amounts"]])
    currency, owed = invoice["currency"], invoice["total"] + customer["balance"]
    # A credit, or a sum too small to charge, is carried to the next invoice.
    due = owed if owed >= smallest_charge(currency) else 0
    invoice |= {"starting_balance": customer["balance"], "ending_balance": owed - due}
    if change := owed - due - customer["balance"]:
        customers.move_balance(tx, customer, change, currency, "applied_to_invoice", invoice=invoice["id"])
    invoice |= {
        "amount_due": due,
        "amount_remaining": due,
        "effective_at": invoice["effective_at"] or tx.billing_time,
        "hosted_invoice_url": f"https://invoice.stripe.com/i/{invoice['id']}",
        "invoice_pdf": f"https://pay.stripe.com/invoice/{invoice['id']}/pdf",
        "number": invoice["number"] or f"{customer['invoice_prefix']}-{customer['next_invoice_sequence']:04}",
    }
    customer |= {"currency": currency, "next_invoice_sequence": customer["next_invoice_sequence"] + 1}
    if due:
        _open_payment(tx, invoice)
    _set_status(tx, invoice, "open", "finalized")
    if not due:
        mark_paid(tx, invoice, None)
    return invoice


def _open_payment(tx: Transaction, invoice: Obj) -> None:
    due, terms = invoice["amount_due"], pick(invoice, "currency customer on_behalf_of")
    if subscription := tx.follow(invoice["subscription"]):
        if percent := subscription["application_fee_percent"]:
            invoice["application_fee_amount"] = rounded(due * percent / 100)
        if data := subscription["transfer_data"]:
            amount = rounded(due * data["amount_percent"] / 100) if data.get("amount_percent") else None
            invoice["transfer_data"] = {"amount": amount, "destination": data["destination"]}
        if invoice["billing_reason"] == "subscription_create":
            terms["setup_future_usage"] = "off_session"
    terms |= pick(invoice, "application_fee_amount transfer_data") | {
        "amount": due,
        "description": _DESCRIPTIONS.get(invoice["billing_reason"], "Subscription update"),
        "invoice": invoice["id"],
        "payment_details": {"order_reference": invoice["id"]},
    }
    intent = intents.open_payment(tx, terms)
    intent["automatic_payment_methods"] = intent["payment_method_configuration_details"] = None
    invoice["payment_intent"] = intent["id"]
    invoice["confirmation_secret"] = {"client_secret": intent["client_secret"], "type": "payment_intent"}
    payment = {"type": "payment_intent", "payment_intent": intent["id"]}
    fields = {"amount_requested": due, "currency": invoice["currency"], "is_default": True, "status": "open"}
    tx.new("invoice_payment", fields, invoice=invoice["id"], payment=payment)


def _set_status(tx: Transaction, invoice: Obj, status: str, verb: str) -> Obj:
    invoice["status"] = status
    invoice["status_transitions"][f"{verb}_at"] = tx.billing_time
    invoice["auto_advance"] = invoice["auto_advance"] and status == "open"
    _set_timer(tx, invoice)
    return emit(tx, f"invoice.{verb}", invoice)


def mark_paid(tx: Transaction, invoice: Obj, charge: Obj | None) -> None:
    paid = charge["amount_captured"] if charge else 0
    invoice |= {"amount_paid": paid, "amount_remaining": 0, "attempted": True, "paid": True}
    invoice["charge"] = charge and charge["id"]
    tx.linked(invoice["customer"])["delinquent"] = False
    _set_status(tx, invoice, "paid", "paid")
    if not invoice["paid_out_of_band"]:
        emit(tx, "invoice.payment_succeeded", invoice)
    for payment in list(tx.select("invoice_payment", invoice=invoice["id"])) if charge else ():
        payment |= {"amount_paid": paid, "status": "paid", "status_transitions": {"paid_at": tx.billing_time}}
        emit(tx, "invoice_payment.paid", payment)


def _refuse_if_processing(invoice: Obj, intent: Obj) -> None:
    if intent["status"] == "processing":
        raise ApiError(f"Invoice {invoice['id']} has a payment that is still processing.")


def close_payment(tx: Transaction, invoice: Obj) -> None:
    """Cancels the invoice's PaymentIntent, so that the invoice cannot be paid a second time."""
    if intent := tx.follow(invoice["payment_intent"]):
        _refuse_if_processing(invoice, intent)
        intent |= {"status": "canceled", "canceled_at": tx.now, "cancellation_reason": "void_invoice"}
        for payment in tx.select("invoice_payment", invoice=invoice["id"]):
            payment |= {"status": "canceled", "status_transitions": {"canceled_at": tx.billing_time}}


@route("POST /v1/invoices/{invoice}/void")
def void(tx: Transaction, invoice: Obj) -> Obj:
    close_payment(tx, require_status(invoice, "open uncollectible", "void"))
    if applied := invoice["starting_balance"] - invoice["ending_balance"]:
        customer, kind = tx.linked(invoice["customer"]), "unapplied_from_invoice"
        customers.move_balance(tx, customer, applied, invoice["currency"], kind, invoice=invoice["id"])
    return _set_status(tx, invoice, "void", "voided")


@route("POST /v1/invoices/{invoice}/mark_uncollectible")
def write_off(tx: Transaction, invoice: Obj) -> Obj:
    require_status(invoice, "open", "write off")
    return _set_status(tx, invoice, "uncollectible", "marked_uncollectible")


@route("POST /v1/invoices/{invoice}/send")
def send(tx: Transaction, invoice: Obj) -> Obj:
    if invoice["collection_method"] != "send_invoice":
        raise ApiError("You can only manually send an invoice if its collection method is 'send_invoice'.")
    return emit(tx, "invoice.sent", finalize(tx, invoice) if invoice["status"] == "draft" else invoice)


@on("customer.deleted")
def _on_customer_deleted(tx: Transaction, customer: Obj) -> None:
    for invoice in tx.select("invoice", customer=customer["id"]):
        stop_collecting(tx, invoice)


@on("payment_intent.succeeded")
def _on_payment(tx: Transaction, intent: Obj) -> None:
    if invoice := tx.follow(intent["invoice"]):
        mark_paid(tx, invoice, tx.linked(intent["latest_charge"]))


@on("payment_intent.payment_failed", "payment_intent.requires_action")
def _on_failure(tx: Transaction, intent: Obj) -> None:
    if invoice := tx.follow(intent["invoice"]):
        invoice["charge"] = intent["latest_charge"]
        if intent["next_action"]:
            emit(tx, "invoice.payment_action_required", invoice)
        _fail(tx, invoice)


def _fail(tx: Transaction, invoice: Obj) -> None:
    """Stripe tries again by itself, though never a subscription's first invoice."""
    waits = _RETRY_DAYS[invoice.get("_automatic_attempts", 1) - 1 :]
    if not waits or invoice["billing_reason"] == "subscription_create":
        invoice |= {"auto_advance": False, "_given_up": not waits}
    invoice["next_payment_attempt"] = tx.billing_time + waits[0] * DAY if invoice["auto_advance"] else None
    tx.linked(invoice["customer"])["delinquent"] = True
    emit(tx, "invoice.payment_failed", invoice)


def default_method(tx: Transaction, holder: Obj) -> str | None:
    """The id of the default way to pay for an invoice or a subscription."""
    customer, subscription = tx.linked(holder["customer"]), tx.follow(holder.get("subscription")) or {}
    for each in (subscription, holder, customer["invoice_settings"] or {}, customer):
        for id in pick(each, "default_payment_method default_source").values():
            method = tx.follow(id)
            # A test value such as pm_card_visa is not a stored object. A stored one must still be attached.
            if not method or (method.get("customer") and "_deleted" not in method):
                return str(id)
    return None


def collect(tx: Transaction, invoice: Obj, method: str, *, off_session: bool) -> ApiError | None:
    intent = tx.linked(invoice["payment_intent"])
    _refuse_if_processing(invoice, intent)
    intent |= {
        "payment_method": payment_methods.method_for(tx, method)["id"],
        "amount": invoice["amount_remaining"],
    }
    invoice |= {
        "attempted": True,
        "attempt_count": invoice["attempt_count"] + 1,
        "next_payment_attempt": None,
    }
    failure = intents.attempt_payment(tx, intent, off_session=off_session)
    if intent["status"] == "requires_action":
        payer = "invoice" if tx.path.endswith("/pay") else "subscription"
        message = "This payment requires additional action by the customer before it can be completed."
        return ApiError(message, code=f"{payer}_payment_intent_requires_action", status=402, commits=True)
    return failure


@route("POST /v1/invoices/{invoice}/pay")
def pay(tx: Transaction, invoice: Obj) -> Obj:
    if invoice["status"] == "draft" and finalize(tx, invoice)["paid"]:
        return invoice
    if invoice["status"] == "paid":
        raise ApiError("Invoice is already paid")
    require_status(invoice, "open uncollectible", "pay")
    if tx.params.get("paid_out_of_band"):
        invoice["paid_out_of_band"] = True
        close_payment(tx, invoice)
        mark_paid(tx, invoice, None)
    elif method := tx.params.get("payment_method") or tx.params.get("source") or default_method(tx, invoice):
        if failure := collect(tx, invoice, method, off_session=True):
            raise failure
    else:
        raise no_active_card()
    return invoice


@timers_of("invoice")
def _timers(tx: Transaction, invoice: Obj) -> Iterator[Timer]:
    if invoice["status"] == "draft":
        yield invoice["automatically_finalizes_at"], finalize if invoice["next_payment_attempt"] else send
    elif invoice["status"] == "open":
        yield invoice["next_payment_attempt"], _collect_by_itself


def _collect_by_itself(tx: Transaction, invoice: Obj) -> None:
    invoice["_automatic_attempts"] = invoice.get("_automatic_attempts", 0) + 1
    if tx.linked(invoice["payment_intent"])["status"] == "processing":
        invoice["next_payment_attempt"] = None
    elif method := default_method(tx, invoice):
        collect(tx, invoice, method, off_session=True)
    else:
        invoice |= {"attempted": True, "attempt_count": invoice["attempt_count"] + 1}
        _fail(tx, invoice)
