"""Right: the key comes from the charge, so an event that is delivered again refunds nothing more."""

import os

import stripe
from common import webhook_server

stripe.api_key = os.environ["STRIPE_API_KEY"]


def on_charge(charge):
    refund = stripe.Refund.create(charge=charge.id, amount=7500, idempotency_key=f"sold-out-{charge.id}")
    print(f"Refunded $75.00: {refund.id}")


webhook_server.serve(on_charge)
