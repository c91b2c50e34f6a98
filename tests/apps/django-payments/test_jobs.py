from decimal import Decimal

import pytest
import stripe
from shop.models import Payment

pytestmark = pytest.mark.retrytrap_explore(skip=["rerun"])


@pytest.fixture
def payment(db):
    intent = stripe.PaymentIntent.create(
        amount=20000,
        currency="usd",
        payment_method="pm_card_visa",
        confirm=True,
        off_session=True,
        api_key="sk_test_shop",
    )
    payment = Payment(variant="stripe", status="confirmed", currency="USD", total=200, captured_amount=200)
    payment.attrs.session = {"payment_intent": intent.id}
    payment.save()
    return Payment.objects.get()


def test_partial_refund(payment, trial):
    trial.call(payment.refund, Decimal(75))


def test_full_refund(payment, trial):
    trial.call(payment.refund)
