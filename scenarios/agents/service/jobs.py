"""Wrong, unless $KEYED is set: the SDK makes a new idempotency key each time that the job runs."""

import os

import stripe

stripe.api_key = os.environ["STRIPE_API_KEY"]


def refund(charge):
    key = f"sold-out-{charge}" if os.environ.get("KEYED") else None
    return stripe.Refund.create(charge=charge, amount=7500, idempotency_key=key).id
