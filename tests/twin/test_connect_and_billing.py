from tests.twin.test_payments import PAY, refusal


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


def test_a_destination_charge_unwinds_in_proportion(v1):
    paid = v1.payment_intents.create(
        PAY | {"transfer_data": {"destination": "acct_1"}, "application_fee_amount": 200}
    )
    v1.refunds.create(
        {"payment_intent": paid.id, "amount": 500, "reverse_transfer": True, "refund_application_fee": True}
    )
    charge = v1.charges.retrieve(paid.latest_charge, {"expand": ["transfer", "application_fee"]})
    assert (charge.transfer.amount_reversed, charge.application_fee.amount_refunded) == (500, 50)


def test_a_transfer_is_paid_out_or_reversed_within_its_amount(v1):
    transfer = v1.transfers.create({"amount": 1000, "currency": "usd", "destination": "acct_1"})
    assert v1.transfers.reversals.create(transfer.id, {"amount": 400}).amount == 400
    assert refusal(v1.transfers.reversals.create, transfer.id, {"amount": 601})[0] == 400
    assert v1.balance.retrieve(options={"stripe_account": "acct_1"}).available[0].amount == 600
    assert v1.payouts.create({"amount": 100, "currency": "usd"}).status == "pending"
    assert refusal(v1.payouts.create, {"amount": 99_999_999, "currency": "eur"})[0] == 400


def test_an_account_sees_only_its_own_objects(v1):
    assert refusal(v1.charges.retrieve, "ch_1", None, {"stripe_account": "acct_1"})[0] == 404
    person = v1.accounts.persons.create("acct_1", {"first_name": "A"})
    assert person.id in [found.id for found in v1.accounts.persons.list("acct_1").data]


def test_a_disputed_charge_cannot_be_refunded(v1):
    paid = v1.payment_intents.create(PAY | {"payment_method": "pm_card_createDispute"})
    assert v1.disputes.list({"payment_intent": paid.id}).data[0].amount == 2000
    assert refusal(v1.refunds.create, {"payment_intent": paid.id})[1] == "charge_disputed"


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
