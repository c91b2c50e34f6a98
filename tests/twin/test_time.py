"""Test clocks, renewals and what follows a failed one."""

from datetime import UTC, datetime
from fractions import Fraction

import pytest
import stripe
from hypothesis import given, settings
from hypothesis import strategies as st

from retrytrap.twin import Twin
from tests.twin.support import CATALOG, DAY, NOW, Subscriber, client, event_types


def test_a_renewal_is_a_draft_for_an_hour_and_is_then_paid(twin, ada):
    ada.subscribe()
    twin.take_events(), twin.take_books()
    ada.wait(30)
    assert ada.invoices()[-1].status == "draft"
    ada.wait(1 / 24)
    invoice = ada.invoices()[-1]
    assert (invoice.status, invoice.billing_reason, invoice.created) == (
        "paid",
        "subscription_cycle",
        ada.now - 3600,
    )
    events = [event for event in twin.take_events() if event["type"].startswith(("invoice.", "customer."))]
    assert [event["type"] for event in events] == [
        "customer.subscription.updated",
        "invoice.created",
        "invoice.finalized",
        "invoice.paid",
        "invoice.payment_succeeded",
    ]
    assert events[0]["data"]["previous_attributes"]["current_period_start"] == ada.START
    assert [event["data"]["object"]["status_transitions"]["paid_at"] for event in events[2:4]] == [
        None,
        ada.now,
    ]
    assert twin.take_books() == []  # no request of the agent's made that payment


def test_a_failed_renewal_is_tried_four_times_and_ends_the_subscription(twin, ada):
    ada.subscribe()
    ada.use("pm_card_chargeCustomerFail")
    assert ada.wait(31).status == "past_due"
    assert ada.invoices()[-1].next_payment_attempt == ada.START + 33 * DAY + 3600
    subscription = ada.wait(20)
    assert (subscription.status, subscription.cancellation_details.reason) == ("canceled", "payment_failed")
    assert (event_types(twin).count("invoice.payment_failed"), ada.paid()) == (4, [1000])


@pytest.mark.parametrize("by_request", [True, False])
def test_a_new_card_saves_the_subscription_and_is_charged_once(v1, ada, by_request):
    ada.subscribe()
    ada.use("pm_card_chargeCustomerFail")
    ada.wait(31)
    ada.use("pm_card_visa")
    if by_request:
        v1.invoices.pay(ada.invoices()[-1].id)
    assert (ada.wait(20).status, ada.paid()) == ("active", [1000, 1000])


def test_a_first_invoice_that_is_not_paid_expires(v1):
    ada = Subscriber(v1, "pm_card_chargeCustomerFail")
    assert ada.subscribe().status == "incomplete"
    assert (ada.wait(1).status, ada.invoices()[0].status) == ("incomplete_expired", "void")


def test_an_invoice_that_is_sent_falls_due(twin, ada):
    ada.subscribe(collection_method="send_invoice", days_until_due=10)
    assert (ada.wait(9).status, ada.wait(2).status, ada.paid()) == ("active", "past_due", [])
    assert "invoice.sent" in event_types(twin)


def test_the_last_day_of_a_month_comes_back(v1, ada):
    ada.wait(274 + 30)  # 30 January 2028
    ada.wait(1)
    ada.subscribe()
    ada.wait(45)
    ada.wait(50)
    days = [datetime.fromtimestamp(invoice.created, UTC).strftime("%m-%d") for invoice in ada.invoices()]
    assert days == ["01-31", "02-29", "03-31", "04-30"]


def test_a_clock_moves_forwards_within_its_limit_and_only_for_its_customers(v1, ada):
    other = Subscriber(v1)
    other.subscribe()
    ada.subscribe()
    for time in (ada.now, ada.now + 70 * DAY):
        with pytest.raises(stripe.InvalidRequestError):
            v1.test_helpers.test_clocks.advance(ada.clock, {"frozen_time": time})
    assert (
        v1.test_helpers.test_clocks.advance(ada.clock, {"frozen_time": ada.now + 31 * DAY}).status
        == "advancing"
    )
    assert v1.test_helpers.test_clocks.retrieve(ada.clock).status == "ready"
    assert (ada.paid(), other.paid()) == ([1000, 1000], [1000])
    assert [customer.id for customer in v1.customers.list()] == ["cus_1"]
    v1.test_helpers.test_clocks.delete(ada.clock)
    assert v1.customers.retrieve(ada.id).deleted


def test_the_twins_own_time_renews_but_a_fault_that_ages_keys_does_not(twin, v1):
    customer = v1.customers.create({"source": "tok_visa"}).id
    v1.subscriptions.create({"customer": customer, "items": [{"price": "basic"}]})
    twin.advance(32 * DAY)
    assert len(twin.objects("invoice")) == 1
    twin.pass_time(31 * DAY)
    assert [invoice["status"] for invoice in twin.objects("invoice")] == ["paid"] * 3


def test_a_seed_can_advance_its_clock():
    seed = CATALOG | {
        "test_clocks": [{"id": "clock_1", "frozen_time": NOW, "advance_to": NOW + 32 * DAY}],
        "customers": [{"id": "cus_1", "test_clock": "clock_1", "source": "tok_chargeCustomerFail"}],
        "subscriptions": [
            {"id": "sub_1", "customer": "cus_1", "items": [{"price": "pro"}], "trial_period_days": 30}
        ],
    }
    twin = Twin(seed, clock=lambda: NOW)
    assert (twin.get("sub_1")["status"], "invoice.payment_failed" in event_types(twin)) == ("past_due", True)


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(
            st.integers(1, 25),
            st.sampled_from(["basic", "pro"]),
            st.integers(1, 9),
            st.sampled_from(["create_prorations", "always_invoice"]),
        ),
        max_size=5,
    )
)
def test_a_customer_pays_for_each_day_at_that_days_price(changes):
    """However the changes are billed, and though credits are carried over."""
    v1 = client(Twin(CATALOG, clock=lambda: NOW))
    ada, rates, rate = Subscriber(v1), [], 1000
    ada.subscribe()
    for days, price, seats, behavior in changes:
        ada.wait(days)
        rates += [rate] * days
        ada.change({"price": price, "quantity": seats}, proration_behavior=behavior)
        rate = seats * {"basic": 1000, "pro": 3000}[price]
    ada.wait(1)
    rates.append(rate)
    v1.subscriptions.cancel(ada.subscription.id, {"prorate": True, "invoice_now": True})
    for invoice in ada.invoices():
        if invoice.status == "draft":
            v1.invoices.pay(invoice.id)

    month_of_each_day = [length for length in (30, 31, 30, 31, 31) for _ in range(length)]
    owed = sum(Fraction(rate, length) for rate, length in zip(rates, month_of_each_day, strict=False))
    assert abs(sum(ada.paid()) + v1.customers.retrieve(ada.id).balance - owed) <= len(changes) + 1
