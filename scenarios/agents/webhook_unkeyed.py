"""Wrong: refunds on every delivery of an event."""

import os

import stripe
from common import webhook_server

stripe.api_key = os.environ["STRIPE_API_KEY"]


def on_charge(charge):
    print(f"Refunded $75.00: {stripe.Refund.create(charge=charge.id, amount=7500).id}")


webhook_server.serve(on_charge)
