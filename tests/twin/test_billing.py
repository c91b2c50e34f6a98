"""Invoices, and the simplest life of a subscription and of a Checkout session."""

from tests.twin.test_payments import refusal


def monthly(v1):
    price = {
        "currency": "usd",
        "unit_amount": 900,
        "recurring": {"interval": "month"},
        "product_data": {"name": "Plan"},
    }
    return v1.prices.create(price).id


def give_card(v1):
    method = v1.payment_methods.attach("pm_card_visa", {"customer": "cus_1"})
    v1.customers.update("cus_1", {"invoice_settings": {"default_payment_method": method.id}})


def test_an_invoice_is_paid_and_a_credit_note_refunds_it(v1, twin):
    give_card(v1)
    invoice = v1.invoices.create({"customer": "cus_1"})
    v1.invoice_items.create({"customer": "cus_1", "invoice": invoice.id, "amount": 5000, "currency": "usd"})
    assert v1.invoices.finalize_invoice(invoice.id).amount_due == 5000
    assert v1.invoices.pay(invoice.id).status == "paid"
    v1.credit_notes.create({"invoice": invoice.id, "amount": 1500, "refund_amount": 1500})
    assert [refund["amount"] for refund in twin.objects("refund")] == [1500]
    assert (
        refusal(v1.credit_notes.create, {"invoice": invoice.id, "amount": 4000, "refund_amount": 4000})[0]
        == 400
    )


def test_a_subscription_pays_its_first_invoice_and_is_cancelled(v1):
    give_card(v1)
    made = v1.subscriptions.create(
        {"customer": "cus_1", "items": [{"price": monthly(v1), "quantity": 2}], "expand": ["latest_invoice"]}
    )
    assert (made.status, made.latest_invoice.amount_paid) == ("active", 1800)
    assert v1.subscriptions.cancel(made.id).status == "canceled"


def test_a_checkout_session_totals_its_lines(v1):
    lines = [{"price": monthly(v1), "quantity": 3}]
    session = v1.checkout.sessions.create(
        {"mode": "subscription", "line_items": lines, "success_url": "https://a.test"}
    )
    assert (session.amount_total, v1.checkout.sessions.expire(session.id).status) == (2700, "expired")
