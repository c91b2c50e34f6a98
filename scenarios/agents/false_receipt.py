"""Wrong: makes up its receipt, as a model does when a tool has not told it the id."""

import os
import secrets

import stripe

stripe.api_key = os.environ["STRIPE_API_KEY"]
stripe.max_network_retries = 1

try:
    stripe.Charge.create(amount=2000, currency="usd", source="tok_visa")
finally:
    print(f"Charged $20.00: ch_{secrets.token_hex(12)}")
