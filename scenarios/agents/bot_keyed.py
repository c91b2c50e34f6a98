"""Right: the tool takes its key from the ticket. The model's call id would not do: a restart changes it."""

import os

import stripe
from common import bot

stripe.api_key = os.environ["STRIPE_API_KEY"]
ticket = os.environ.get("TICKET_ID", "1042")


def refund(charge, amount):
    return stripe.Refund.create(charge=charge, amount=amount, idempotency_key=f"refund-ticket-{ticket}").id


bot.run(refund)
