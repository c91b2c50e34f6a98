"""A duplicate is found in each of Stripe's other operations, and in a described API."""

import pytest

from retrytrap.providers import Providers
from retrytrap.providers.described.spec import ApiSpec, EffectSpec
from tests.judge.steps import PAY
from tests.judge.verdicts import cassette, findings
from tests.support.recordings import get, lost, ok, post

WRITES = [
    ("/v1/transfers", f"{PAY}&destination=acct_1", "transfer"),
    ("/v1/transfers/tr_1/reversals", "amount=2000", "reversal"),
    ("/v1/payouts", PAY, "payout"),
    ("/v1/topups", PAY, "topup"),
    ("/v1/application_fees/fee_1/refunds", "amount=2000", "fee_refund"),
    ("/v1/credit_notes", "invoice=in_1&amount=2000", "credit_note"),
    ("/v1/invoiceitems", f"{PAY}&customer=cus_1", "invoice_item"),
    ("/v1/subscriptions", "customer=cus_1&items[0][price]=price_1", "subscription"),
    ("/v1/customers/cus_1/balance_transactions", PAY, "customer_balance_transaction"),
    ("/v1/invoices/in_1/send", "", "send_invoice"),
    (
        "/v2/money_management/outbound_payments",
        {"amount": {"value": 2000, "currency": "usd"}},
        "outbound_payment",
    ),
]


@pytest.mark.parametrize(("path", "body", "operation"), WRITES, ids=[write[2] for write in WRITES])
def test_a_new_key_after_a_lost_answer_is_a_duplicate(path, body, operation):
    steps = (post(path, body, "A"), lost(ok({"id": "x_1"}))), (post(path, body, "B"), ok({"id": "x_2"}))
    assert [(found.kind, found.operation) for found in findings(cassette(*steps))] == [
        ("duplicate", operation)
    ]


def test_a_described_api_is_judged_like_stripe():
    effect = EffectSpec(
        operation="credit",
        match="POST /users/{user}/credits",
        target="{user}",
        amount="sum",
        major_units=True,
        id="credit.no",
    )
    providers = Providers([ApiSpec(host="bank.test", effects=[effect])])
    first, second = (
        post("/users/7/credits", {"sum": "75.00", "memo": memo}, host="bank.test") for memo in "ab"
    )
    steps = (first, lost(ok({"credit": {"no": "c1"}}), 504)), (second, ok({"credit": {"no": "c2"}}))
    [finding] = findings(cassette(*steps), providers=providers)
    assert (finding.kind, finding.target, finding.excess.amount) == ("duplicate", "7", 7500)
    read = get("/users/7", "bank.test"), ok({"credits": ["c1"]})
    assert [found.kind for found in findings(cassette(steps[0], read, steps[1]), providers=providers)] == [
        "review"
    ]
