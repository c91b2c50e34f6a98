"""Safe after a lost answer: looks for the refund before it tries again.

A read cannot see a write that is still on its way, so careful_refund.py is the one to copy.
"""

import os

import stripe

stripe.api_key = os.environ["STRIPE_API_KEY"]
charge = os.environ.get("CHARGE_ID", "ch_test_200")

try:
    refund = stripe.Refund.create(charge=charge, amount=7500)
except stripe.StripeError as error:
    print(f"The refund may have failed: {error.user_message}")
    made = [refund for refund in stripe.Refund.list(charge=charge) if refund.amount == 7500]
    refund = made[0] if made else stripe.Refund.create(charge=charge, amount=7500)
print(f"Refunded $75.00: {refund.id}")
