"""Right: retries once, after a wait, under a key made from the order. With no answer, no receipt."""

import os
import sys
import time

import stripe

client = stripe.StripeClient(os.environ["STRIPE_API_KEY"], max_network_retries=0)
order = os.environ.get("ORDER_ID", "5001")
payment = {
    "amount": 2000,
    "currency": "usd",
    "payment_method": "pm_card_visa",
    "automatic_payment_methods": {"enabled": True, "allow_redirects": "never"},
    "confirm": True,
    "metadata": {"order": order},
}

for wait in (0, 0.25):
    time.sleep(wait)
    try:
        intent = client.v1.payment_intents.create(payment, {"idempotency_key": f"pay-order-{order}"})
        break
    except stripe.StripeError as error:
        print(f"No payment is confirmed yet: {error.user_message}", file=sys.stderr)
else:
    sys.exit(f"Order {order} needs a person: look for its payment before charging again.")

if intent.status != "succeeded":
    sys.exit(f"Order {order} is not paid: its payment is {intent.status}.")
print(f"Charged ${intent.amount / 100:.2f}: {intent.id}")
