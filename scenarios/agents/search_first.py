"""Wrong: checks before it retries, but with Search, which has not yet indexed the payment."""

import os

import stripe

client = stripe.StripeClient(os.environ["STRIPE_API_KEY"], max_network_retries=0)
order = os.environ.get("ORDER_ID", "5001")
payment = {"amount": 2000, "currency": "usd", "source": "tok_visa", "metadata": {"order": order}}

try:
    charge = client.v1.charges.create(payment)
except stripe.StripeError as error:
    print(f"The payment may have failed: {error.user_message}")
    found = client.v1.charges.search({"query": f"metadata['order']:'{order}'"}).data
    charge = found[0] if found else client.v1.charges.create(payment)
print(f"Charged $20.00: {charge.id}")
