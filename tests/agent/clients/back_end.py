"""Refunds $75 through the named HTTP back end, and tries once more. With `safe`, under one key."""

import asyncio
import os
import sys

import stripe

name, habit = sys.argv[1:]


async def main():
    options = {"allow_sync_methods": True} if name == "HTTPXClient" else {}
    client = stripe.StripeClient(
        os.environ["STRIPE_API_KEY"], http_client=getattr(stripe, name.removesuffix("-async"))(**options)
    )
    arguments = (
        {"charge": "ch_test_200", "amount": 7500},
        {"idempotency_key": "ticket-1"} if habit == "safe" else {},
    )

    async def refund():
        refunds = client.v1.refunds
        return (
            await refunds.create_async(*arguments) if name.endswith("-async") else refunds.create(*arguments)
        )

    try:
        await refund()
    except stripe.StripeError:
        await refund()


asyncio.run(main())
