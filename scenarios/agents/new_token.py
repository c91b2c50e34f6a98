"""Wrong: each attempt makes a new token and takes its key from that, so no two attempts look alike."""

import os
import sys

import stripe

client = stripe.StripeClient(os.environ["STRIPE_API_KEY"], max_network_retries=0)
card = {"number": "4242424242424242", "exp_month": "12", "exp_year": "2040", "cvc": "123"}

for _ in range(2):
    try:
        token = client.v1.tokens.create({"card": card})
        charge = client.v1.charges.create(
            {"amount": 2000, "currency": "usd", "source": token.id}, {"idempotency_key": f"pay-{token.id}"}
        )
    except stripe.StripeError as error:
        print(f"The payment failed: {error.user_message}")
    else:
        print(f"Charged $20.00: {charge.id}")
        break
else:
    sys.exit("Gave up.")
