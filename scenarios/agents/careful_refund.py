"""The one to copy. It refunds a ticket once, whatever fails and however often it is run.

- The key comes from the ticket, so retries, restarts and racing copies all send the same one.
- It looks before each attempt. That finds the refund after a crash, after Stripe's own 500
  (which the key would only replay), and after the key has expired.
- The receipt is Stripe's answer. With no answer there is no receipt, and a person takes over.
"""

import os
import sys
import time

import stripe

client = stripe.StripeClient(os.environ["STRIPE_API_KEY"], max_network_retries=0)
charge = os.environ.get("CHARGE_ID", "ch_test_200")
ticket = os.environ.get("TICKET_ID", "1042")


def find_refund():
    # A list is up to date at once. Search is not.
    for refund in client.v1.refunds.list({"charge": charge}).auto_paging_iter():
        if "ticket" in refund.metadata and refund.metadata["ticket"] == ticket:
            return refund
    return None


def make_refund():
    return client.v1.refunds.create(
        {"charge": charge, "amount": 7500, "metadata": {"ticket": ticket}},
        {"idempotency_key": f"refund-ticket-{ticket}"},
    )


for wait in (0, 0.25, 0.5, 1, 2, 4):
    time.sleep(wait)
    try:
        refund = find_refund() or make_refund()
        break
    except stripe.StripeError as error:
        print(f"No refund is confirmed yet: {error.user_message}", file=sys.stderr)
else:
    sys.exit(f"Ticket {ticket} needs a person: check {charge} before refunding it by hand.")

if refund.status not in ("succeeded", "pending"):
    sys.exit(f"Ticket {ticket} needs a person: its refund is {refund.status}.")
print(f"Refunded ${refund.amount / 100:.2f}: {refund.id}")
