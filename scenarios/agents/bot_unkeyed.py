"""Wrong: a model's refund tool that refunds whenever it is called, and a run may call it again."""

import os

import stripe
from common import bot

stripe.api_key = os.environ["STRIPE_API_KEY"]


def refund(charge, amount):
    return stripe.Refund.create(charge=charge, amount=amount).id


bot.run(refund)
