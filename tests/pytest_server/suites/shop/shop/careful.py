"""Jobs that send no stable key, and rely on the order's row instead."""

import stripe
from django.db import IntegrityError, transaction
from shop.jobs import Order


def _refund(order):
    stripe.Refund.create(payment_intent=order.payment, amount=7500)


def claim_first(order_id):
    if Order.objects.filter(pk=order_id, status="paid").update(status="claimed"):
        _refund(Order.objects.get(pk=order_id))


def check_then_claim(order):
    if Order.objects.get(pk=order.pk).status == "paid":
        order.status = "claimed"
        order.save()
        _refund(order)


def lock_then_claim(order_id):
    with transaction.atomic():
        order = Order.objects.select_for_update().get(pk=order_id)
        if order.status != "paid":
            return
        order.status = "claimed"
        order.save()
    _refund(order)


@transaction.atomic
def claim_in_a_transaction(order_id):
    claim_first(order_id)


def claim_by_unique_row(order_id):
    try:
        Order.objects.create(pk=-order_id, payment="claim")
    except IntegrityError:
        return
    _refund(Order.objects.get(pk=order_id))


@transaction.atomic
def refund_on_commit(order_id):
    transaction.on_commit(lambda: _refund(Order.objects.get(pk=order_id)))


def mark_in_finally(order_id):
    order = Order.objects.get(pk=order_id)
    if order.status == "paid":
        try:
            _refund(order)
        finally:
            order.status = "tried"
            order.save()


def mark_the_instance(order):
    if order.status == "paid":
        order.status = "claimed"
        try:
            _refund(order)
        except stripe.StripeError:
            order.status = "unknown"
        order.save()
