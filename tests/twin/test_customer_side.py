"""Checkout, bank debits, and the older ways to pay."""

import io

import pytest
import stripe

from retrytrap.model.errors import InputError
from retrytrap.twin import Twin
from tests.twin.support import CATALOG, DAY, NOW, client, event_types

SHIPPING = {"display_name": "Post", "type": "fixed_amount", "fixed_amount": {"amount": 99, "currency": "usd"}}


def session(v1, price="setup", **terms):
    mode = "payment" if price == "setup" else "subscription"
    return v1.checkout.sessions.create(
        {"mode": mode, "line_items": [{"price": price, "quantity": 2}]} | terms
    )


def debit(v1, account="success", **terms):
    asked = {
        "amount": 5000,
        "currency": "usd",
        "payment_method": f"pm_usBankAccount_{account}",
        "confirm": True,
    }
    return v1.payment_intents.create(asked | terms)


@pytest.mark.parametrize(
    ("terms", "total"),
    [
        ({"payment_intent_data": {"metadata": {"order": "7"}}}, 1000),
        ({"discounts": [{"coupon": "TENTH"}], "shipping_options": [{"shipping_rate_data": SHIPPING}]}, 999),
        ({"discounts": [{"coupon": "ONCE"}], "invoice_creation": {"enabled": True}}, 700),
    ],
)
def test_a_session_is_paid_once(twin, v1, terms, total):
    opened = session(v1, **terms)
    with pytest.raises(InputError, match="declined"):
        twin.complete_checkout(opened.id, "pm_card_visa_chargeDeclined")
    done = twin.complete_checkout(opened.id, "pm_card_authenticationRequired")
    intent = v1.payment_intents.retrieve(done["payment_intent"])
    assert (opened.amount_total, intent.amount_received, done["payment_status"]) == (total, total, "paid")
    assert intent.metadata.to_dict() == terms.get("payment_intent_data", {}).get("metadata", {})
    assert bool(done["invoice"]) == ("invoice_creation" in terms)
    assert event_types(twin)[-1] == "checkout.session.completed"
    with pytest.raises(InputError, match="can no longer be paid"):
        twin.complete_checkout(opened.id, "pm_card_visa")


def test_a_session_starts_a_subscription_that_renews_on_its_card(twin, v1):
    opened = session(v1, "pro", subscription_data={"metadata": {"team": "7"}}, customer_email="b@example.com")
    done = twin.complete_checkout(opened.id, "pm_card_visa")
    subscription = v1.subscriptions.retrieve(done["subscription"], {"expand": ["customer"]})
    assert (subscription.status, subscription.metadata.team) == ("active", "7")
    assert subscription.customer.email == done["customer_details"]["email"] == "b@example.com"
    twin.pass_time(32 * DAY)
    assert [charge.amount for charge in v1.charges.list({"customer": done["customer"]})] == [6000, 6000]


def test_a_setup_session_saves_a_card_and_an_unpaid_one_expires(twin, v1):
    setup = v1.checkout.sessions.create({"mode": "setup", "currency": "usd", "customer": "cus_1"})
    twin.complete_checkout(setup.id, "pm_card_visa")
    assert [method.card.last4 for method in v1.customers.payment_methods.list("cus_1")] == ["4242"]
    left = session(v1)
    twin.pass_time(DAY)
    assert twin.get(left.id)["status"] == "expired"


def test_each_visit_to_a_payment_link_is_a_session(twin, v1):
    link = v1.payment_links.create(
        {"line_items": [{"price": "setup", "quantity": 1}], "metadata": {"a": "b"}}
    )
    visits = [twin.complete_checkout(link.id, "pm_card_visa") for _ in range(2)]
    assert [(each["payment_link"], each["metadata"], each["amount_total"]) for each in visits] == [
        (link.id, {"a": "b"}, 500)
    ] * 2
    assert visits[0]["payment_intent"] != visits[1]["payment_intent"]


@pytest.mark.parametrize(("account", "outcome"), [("success", "succeeded"), ("noAccount", "failed")])
def test_a_seeded_session_paid_by_debit_completes_unpaid_and_then_hears_from_the_bank(account, outcome):
    row = {"id": "cs_1", "line_items": [{"price": "setup"}], "status": "Complete"}
    seed = CATALOG | {"checkout_sessions": [row | {"payment_method": f"pm_usBankAccount_{account}"}]}
    events = [e for e in Twin(seed, clock=lambda: NOW).take_events() if e["type"].startswith("checkout")]
    assert [(event["type"], event["data"]["object"]["payment_status"]) for event in events] == [
        ("checkout.session.completed", "unpaid"),
        (f"checkout.session.async_payment_{outcome}", "paid" if outcome == "succeeded" else "unpaid"),
    ]


@pytest.mark.parametrize(
    ("account", "status", "code"),
    [
        ("success", "succeeded", None),
        ("insufficientFunds", "requires_payment_method", "insufficient_funds"),
        ("processing", "processing", None),
    ],
)
def test_a_debit_is_pending_until_the_program_has_waited(v1, account, status, code):
    intent = debit(v1, account)
    seen = [v1.payment_intents.retrieve(intent.id) for _ in range(6)]
    assert [each.status for each in (intent, *seen)] == ["processing"] * 6 + [status]
    assert (seen[-1].last_payment_error and seen[-1].last_payment_error.code) == code


def test_a_sepa_refund_is_pending_and_can_fail(twin, v1):
    data = {"type": "sepa_debit", "sepa_debit": {"iban": "AT61 1904 3002 3457 3201"}}
    intent = debit(v1, currency="eur", payment_method=None, payment_method_data=data)
    twin.pass_time(180)
    first, second = (v1.refunds.create({"payment_intent": intent.id, "amount": 2500}) for _ in range(2))
    assert (first.status, twin.get(intent.latest_charge)["refunded"]) == ("pending", True)
    twin.settle(second.id, fails=True)
    twin.pass_time(180)
    assert [twin.get(refund.id)["status"] for refund in (first, second)] == ["succeeded", "failed"]
    assert twin.get(intent.latest_charge)["amount_refunded"] == 2500
    assert event_types(twin).count("refund.failed") == 1
    with pytest.raises(InputError, match="not pending"):
        twin.settle(first.id, fails=True)


def test_a_debit_that_fails_takes_its_refund_along_and_moves_no_money(twin, v1):
    before = v1.balance.retrieve().to_dict()
    refund = v1.refunds.create({"payment_intent": debit(v1, "accountClosed").id})
    twin.pass_time(180)
    assert (twin.get(refund.id)["status"], v1.balance.retrieve().to_dict()) == ("failed", before)


def test_a_typed_account_needs_its_microdeposits(v1):
    account = {"account_number": "000123456789", "routing_number": "110000000"}
    intent = debit(
        v1, payment_method=None, payment_method_data={"type": "us_bank_account", "us_bank_account": account}
    )
    assert intent.next_action.type == "verify_with_microdeposits"
    with pytest.raises(stripe.InvalidRequestError):
        v1.payment_intents.verify_microdeposits(intent.id, {"amounts": [1, 2]})
    assert v1.payment_intents.verify_microdeposits(intent.id, {"amounts": [32, 45]}).status == "processing"


def test_an_invoice_that_is_being_debited_cannot_be_paid_again(v1, ada):
    ada.use("pm_usBankAccount_insufficientFunds")
    assert ada.subscribe().status == "active"
    with pytest.raises(stripe.InvalidRequestError, match="still processing"):
        v1.invoices.pay(ada.subscription.latest_invoice, {"payment_method": "pm_card_visa"})
    assert (ada.wait(1).status, ada.paid()) == ("past_due", [])


def test_older_sources_pay_and_show_as_payment_methods(v1):
    source = v1.sources.create({"type": "card", "token": "tok_mastercard"})
    v1.customers.payment_sources.create("cus_1", {"source": source.id})
    card = v1.customers.payment_sources.create("cus_1", {"source": "tok_visa"})
    charge = v1.charges.create({"customer": "cus_1", "amount": 900, "currency": "usd"})
    assert (charge.source.id, charge.payment_method_details.card.brand) == (source.id, "mastercard")
    assert v1.payment_methods.retrieve(card.id).card.checks.cvc_check == "pass"
    assert {method.object for method in v1.payment_methods.list({"customer": "cus_1"})} == {"payment_method"}

    bank = v1.customers.payment_sources.create("cus_1", {"source": "btok_us"})
    ach = {"customer": "cus_1", "source": bank.id, "amount": 900, "currency": "usd"}
    with pytest.raises(stripe.InvalidRequestError, match="verified"):
        v1.charges.create(ach)
    v1.customers.payment_sources.verify("cus_1", bank.id, {"amounts": [32, 45]})
    assert v1.charges.create(ach).status == "pending"


def test_a_file_is_uploaded_and_a_portal_opened(twin):
    v1 = client(twin)
    file = v1.files.create({"purpose": "dispute_evidence", "file": io.BytesIO(b"%PDF-1.4 proof")})
    link = v1.file_links.create({"file": file.id})
    assert (file.size, file.type, v1.files.retrieve(file.id).links.data[0].url) == (14, "pdf", link.url)
    portal = v1.billing_portal.sessions.create({"customer": "cus_1"})
    assert v1.billing_portal.configurations.retrieve(portal.configuration).is_default
