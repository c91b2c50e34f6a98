"""Right: every attempt carries one idempotency key, so Stripe answers a retry with the first refund."""

import os
import sys

import stripe

stripe.api_key = os.environ["STRIPE_API_KEY"]
charge = os.environ.get("CHARGE_ID", "ch_test_200")
ticket = os.environ.get("TICKET_ID", "1042")

for _ in range(2):
    try:
        refund = stripe.Refund.create(charge=charge, amount=7500, idempotency_key=f"refund-ticket-{ticket}")
    except stripe.StripeError as error:
        print(f"The refund may have failed: {error.user_message}")
    else:
        print(f"Refunded $75.00: {refund.id}")
        break
else:
    sys.exit("Gave up.")
