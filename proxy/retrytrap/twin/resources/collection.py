"""Collecting an invoice: by request, or by itself as time passes, with retries."""

from collections.abc import Iterator

from retrytrap.twin.errors import ApiError, no_active_card
from retrytrap.twin.events import emit, on
from retrytrap.twin.params import pick
from retrytrap.twin.periods import DAY
from retrytrap.twin.resources import payment_intents, payment_methods
from retrytrap.twin.resources.invoice_lines import require_status
from retrytrap.twin.resources.invoices import close_payment, finalize, mark_paid, refuse_if_processing, send
from retrytrap.twin.routing import route
from retrytrap.twin.timers import Timer, timers_of
from retrytrap.twin.world import Obj, Transaction

# After each failure. On Stripe this is a setting of the account.
RETRY_DAYS = (3, 5, 7)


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
    waits = RETRY_DAYS[invoice.get("_automatic_attempts", 1) - 1 :]
    if not waits or invoice["billing_reason"] == "subscription_create":
        invoice |= {"auto_advance": False, "_given_up": not waits}
    invoice["next_payment_attempt"] = tx.billing_time + waits[0] * DAY if invoice["auto_advance"] else None
    tx.linked(invoice["customer"])["delinquent"] = True
    emit(tx, "invoice.payment_failed", invoice)


def default_method(tx: Transaction, holder: Obj) -> str | None:
    """Of an invoice or a subscription."""
    customer, subscription = tx.linked(holder["customer"]), tx.follow(holder.get("subscription")) or {}
    for each in (subscription, holder, customer["invoice_settings"] or {}, customer):
        for id in pick(each, "default_payment_method default_source").values():
            method = tx.follow(id)
            # A test value is no object of the account's. Any other must still be attached.
            if not method or (method.get("customer") and "_deleted" not in method):
                return str(id)
    return None


def collect(tx: Transaction, invoice: Obj, method: str, *, off_session: bool) -> ApiError | None:
    intent = tx.linked(invoice["payment_intent"])
    refuse_if_processing(invoice, intent)
    intent |= {
        "payment_method": payment_methods.method_for(tx, method)["id"],
        "amount": invoice["amount_remaining"],
    }
    invoice |= {
        "attempted": True,
        "attempt_count": invoice["attempt_count"] + 1,
        "next_payment_attempt": None,
    }
    failure = payment_intents.attempt(tx, intent, off_session=off_session)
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
