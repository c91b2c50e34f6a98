import pytest
import stripe
from salesman.orders.models import Order
from salesman.orders.serializers import OrderRefundSerializer


@pytest.mark.retrytrap_explore
def test_full_refund(db, settings, trial):
    intent = stripe.PaymentIntent.create(
        amount=20000,
        currency="usd",
        payment_method="pm_card_visa",
        confirm=True,
        off_session=True,
        api_key=settings.SALESMAN_STRIPE_SECRET_KEY,
    )
    order = Order.objects.create(ref="1", total=200)
    order.pay(amount=200, transaction_id=intent.id, payment_method="stripe")

    def press_refund():
        form = OrderRefundSerializer(data={}, context={"order": Order.objects.get()})
        form.is_valid(raise_exception=True)
        form.save()

    trial.call(press_refund)
