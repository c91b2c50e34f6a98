import os

import stripe

from shop.models import Order

stripe.api_key = os.environ["STRIPE_API_KEY"]


def refund_order(order_id):
    order = Order.objects.get(pk=order_id)
    if order.status == "paid":
        stripe.Refund.create(payment_intent=order.payment, amount=7500)
        Order.objects.filter(pk=order_id).update(status="refunded", refunded=7500)


def refund_order_once(order_id):
    order = Order.objects.get(pk=order_id)
    if order.status == "paid":
        stripe.Refund.create(payment_intent=order.payment, amount=7500, idempotency_key=f"refund-{order_id}")
        Order.objects.filter(pk=order_id).update(status="refunded", refunded=7500)
