import json
from datetime import timedelta
from decimal import Decimal

import pytest
import stripe
from django.utils.timezone import now
from django_scopes import scopes_disabled
from pretix.base.models import Event, Order, Organizer, Team
from pretix.base.services.cancelevent import cancel_event

KEY = "sk_test_pretix"


@pytest.fixture
def order(db, settings):
    settings.ALLOW_HTTP_TO_PRIVATE_NETWORKS = True  # retrytrap's proxy is on this machine
    with scopes_disabled():
        organizer = Organizer.objects.create(name="Hall", slug="hall")
        event = Event.objects.create(
            organizer=organizer,
            name="Gig",
            slug="gig",
            currency="USD",
            date_from=now(),
            plugins="pretix.plugins.stripe",
        )
        event.settings.payment_stripe_secret_key = KEY
        order = Order.objects.create(
            event=event,
            code="ABC12",
            email="buyer@example.com",
            status=Order.STATUS_PENDING,
            expires=now() + timedelta(days=9),
            total=Decimal(200),
            sales_channel=organizer.sales_channels.get(identifier="web"),
        )
        order.positions.create(item=event.items.create(name="Ticket", default_price=200), price=Decimal(200))
        order.create_transactions()
        yield order


@pytest.fixture
def paid_order(order):
    intent = stripe.PaymentIntent.create(
        amount=20000,
        currency="usd",
        payment_method="pm_card_visa",
        confirm=True,
        off_session=True,
        expand=["latest_charge"],
        api_key=KEY,
    )
    order.payments.create(provider="stripe", amount=order.total, info=json.dumps(intent)).confirm()
    return order


@pytest.mark.retrytrap_explore
def test_pay(order, rf, trial):
    method = stripe.PaymentMethod.create(type="card", card={"token": "tok_visa"}, api_key=KEY)
    payment = order.payments.create(provider="stripe", amount=order.total)

    def press_pay():
        request = rf.post("/")
        request.session = {"payment_stripe_card_payment_method_id": method.id}
        fetched = order.payments.get(pk=payment.pk)
        fetched.payment_provider.execute_payment(request, fetched)

    trial.call(press_pay)


@pytest.mark.retrytrap_explore(skip=["rerun"])
def test_partial_refund(paid_order, client, trial):
    team = Team.objects.create(
        organizer=paid_order.event.organizer, all_events=True, all_event_permissions=True
    )
    headers = {"Authorization": f"Token {team.tokens.create(name='Desk').token}"}

    def press_refund():
        url = "/api/v1/organizers/hall/events/gig/orders/ABC12/payments/1/refund/"
        answer = client.post(url, {"amount": "75.00"}, "application/json", headers=headers)
        assert answer.status_code == 200, answer.content

    trial.call(press_refund)


@pytest.mark.retrytrap_explore
def test_cancel_event(paid_order, trial):
    """The organizer keeps a fee, so the refund is partial."""
    fees = {"keep_fee_fixed": "125.00", "keep_fee_per_ticket": "0", "keep_fee_percentage": "0"}
    task = cancel_event.si(paid_order.event_id, subevent=None, auto_refund=True, **fees)
    trial.call(lambda: task.apply().get())
