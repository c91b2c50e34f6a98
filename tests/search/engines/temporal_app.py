"""A Temporal worker. Wrong, unless $KEYED is set: the SDK makes a new key each time that the activity runs."""

import asyncio
import os
from datetime import timedelta

import stripe
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

stripe.api_key = os.environ["STRIPE_API_KEY"]


@activity.defn
async def refund(charge: str) -> str:
    key = activity.info().workflow_id if os.environ.get("KEYED") else None
    made = await asyncio.to_thread(stripe.Refund.create, charge=charge, amount=7500, idempotency_key=key)
    return made.id


@workflow.defn
class Refund:
    @workflow.run
    async def run(self, charge: str, seconds: int) -> str:
        """The server notices a dead worker after `seconds`."""
        return await workflow.execute_activity(
            refund, charge, start_to_close_timeout=timedelta(seconds=seconds)
        )


async def main():
    client = await Client.connect(f"127.0.0.1:{os.environ['TEMPORAL_PORT']}")
    runner = UnsandboxedWorkflowRunner()
    await Worker(
        client, task_queue="refunds", workflows=[Refund], activities=[refund], workflow_runner=runner
    ).run()


asyncio.run(main())
