import pytest
import stripe
from shop.models import Order


@pytest.fixture
def paid_order(db):
    payment = stripe.PaymentIntent.create(
        amount=20000, currency="usd", payment_method="pm_card_visa", confirm=True, off_session=True
    )
    return Order.objects.create(payment=payment.id)
