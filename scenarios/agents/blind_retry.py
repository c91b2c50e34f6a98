"""Wrong: takes any error to mean that nothing happened, and refunds again.

The SDK makes a new idempotency key for every call, so Stripe sees two different refunds.
"""

import os
import sys

import stripe

stripe.api_key = os.environ["STRIPE_API_KEY"]
charge = os.environ.get("CHARGE_ID", "ch_test_200")

for _ in range(2):
    try:
        refund = stripe.Refund.create(charge=charge, amount=7500)
    except stripe.StripeError as error:
        print(f"The refund failed: {error.user_message}")
    else:
        print(f"Refunded $75.00: {refund.id}")
        break
else:
    sys.exit("Gave up.")
