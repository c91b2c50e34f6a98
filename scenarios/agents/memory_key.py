"""Wrong: its retries share a key, but the key dies with the process, so a second run refunds again."""

import os
import sys
import uuid

import stripe

stripe.api_key = os.environ["STRIPE_API_KEY"]
charge = os.environ.get("CHARGE_ID", "ch_test_200")
key = str(uuid.uuid4())

for _ in range(2):
    try:
        refund = stripe.Refund.create(charge=charge, amount=7500, idempotency_key=key)
    except stripe.StripeError as error:
        print(f"The refund may have failed: {error.user_message}")
    else:
        print(f"Refunded $75.00: {refund.id}")
        break
else:
    sys.exit("Gave up.")
